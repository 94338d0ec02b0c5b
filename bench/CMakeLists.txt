find_package(benchmark REQUIRED)

add_executable(s3bench s3bench.cpp)
target_link_libraries(s3bench PRIVATE skytape skytape_base benchmark::benchmark)

add_executable(s3peak s3peak.cpp)
target_link_libraries(s3peak PRIVATE skytape_runtime PkgConfig::HWY)
