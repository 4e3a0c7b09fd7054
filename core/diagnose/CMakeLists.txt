target_sources(kvscope_core PRIVATE
    benchmark.cpp
    compare.cpp
    compared_text.cpp
    distribution_distance.cpp
    doctor.cpp
    lab.cpp
    logit_stream.cpp
    mistakes.cpp
    model_checks.cpp
    npy.cpp
    padding.cpp
    playback.cpp
    replay.cpp
    row_comparison.cpp
    selftest.cpp
    set_up_runs.cpp)
