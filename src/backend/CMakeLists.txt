snug_component(backend USES plan hardware EXCLUDE "/")
