snug_component(cuda_costs USES plan)
