snug_component(ggml_costs USES plan)
