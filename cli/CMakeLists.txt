add_executable(kvscope-cli
    batch_command.cpp bench_command.cpp chat_command.cpp command_line.cpp console.cpp diagnostic_commands.cpp
    answer_notes.cpp client.cpp generate_command.cpp inspect_command.cpp main.cpp model_commands.cpp output_files.cpp
    explain_command.cpp plan_command.cpp scoring_commands.cpp serve_command.cpp)
target_link_libraries(kvscope-cli PRIVATE kvscope_core CLI11::CLI11)
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)  # runs once, and is slow to optimise
kvscope_windows_program(kvscope-cli "KVScope's command line")
