snug_component(engine USES cpu)
