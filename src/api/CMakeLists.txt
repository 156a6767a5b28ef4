snug_component(api USES text chat image models hardware engine ggml_costs cuda_costs)
