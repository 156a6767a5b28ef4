snug_component(cpu_costs USES graph)
