snug_component(explain USES advise)
