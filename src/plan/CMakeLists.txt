snug_component(plan USES cpu_costs)
