snug_component(models USES checkpoint text graph)
