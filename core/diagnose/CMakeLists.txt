target_sources(kvscope_core PRIVATE
    benchmark.cpp
    compare.cpp
    distribution_distance.cpp
    doctor.cpp
    lab.cpp
    mistakes.cpp
    model_checks.cpp
    npy.cpp
    playback.cpp
    replay.cpp
    selftest.cpp)
