snug_component(api USES text chat models hardware engine ggml_costs cuda_costs)
