snug_component(plan USES cpu_costs)
target_sources(snug_plan PRIVATE ../backend/vulkan/costs/costs.cpp ../backend/vulkan/costs/pass_costs.cpp)
