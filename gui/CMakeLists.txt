# md4c is the Markdown parser inside Qt. Called directly, it tells where in the source each piece of text lies.
pkg_check_modules(Md4c REQUIRED IMPORTED_TARGET md4c)

add_library(kvscope_gui STATIC
    main_window.cpp
    startup.cpp
    chat/candidate_grid.cpp
    chat/chat_legend.cpp
    chat/chat_overlay.cpp
    chat/chat_panel.cpp
    chat/composer.cpp
    chat/constraint_editor.cpp
    chat/false_markup.cpp
    chat/markdown.cpp
    chat/message_editor.cpp
    chat/message_field.cpp
    chat/notices.cpp
    chat/raw_view.cpp
    chat/selection_source.cpp
    chat/text_marks.cpp
    chat/transcript_accessible.cpp
    chat/transcript_input.cpp
    chat/transcript_link.cpp
    chat/transcript_view.cpp
    chat/turn_command.cpp
    chat/turn_layout.cpp
    chat/turn_passages.cpp
    chat/turn_rows.cpp
    common/background_job.cpp
    faults/faults_panel.cpp
    history/conversation_list.cpp
    history/conversations_panel.cpp
    history/history.cpp
    inspector/attention_map.cpp
    inspector/attention_panel.cpp
    inspector/cache_map.cpp
    inspector/cache_panel.cpp
    inspector/cache_terms.cpp
    inspector/expert_maps.cpp
    inspector/experts_panel.cpp
    inspector/heat_map.cpp
    inspector/layers_model.cpp
    inspector/layers_panel.cpp
    inspector/logits_model.cpp
    inspector/logits_panel.cpp
    inspector/page_view.cpp
    inspector/position_view.cpp
    inspector/script_logits.cpp
    inspector/step_csv.cpp
    inspector/timeline_panel.cpp
    inspector/timeline_plot.cpp
    inspector/timeline_series.cpp
    library/download_indicators.cpp
    library/downloads.cpp
    library/library_dialog.cpp
    library/library_list.cpp
    library/library_state.cpp
    library/library_view.cpp
    library/model_chooser.cpp
    library/model_details.cpp
    script/script_card.cpp
    script/script_panel.cpp
    script/slot_grid.cpp
    server/prompt_diff_view.cpp
    server/request_card.cpp
    server/request_table.cpp
    server/requests_panel.cpp
    server/server_controls.cpp
    remote/remote_cache_view.cpp
    settings/settings_panel.cpp
    shell/docks.cpp
    shell/focus_ring.cpp
    shell/help.cpp
    shell/indicators.cpp
    shell/menus.cpp
    shell/preferences.cpp
    shell/tour.cpp
    state/answer_settings.cpp
    state/answer_stream.cpp
    state/cache_rows.cpp
    state/capture_files.cpp
    state/chat_state.cpp
    state/conversation_model.cpp
    state/fault_list.cpp
    state/highlights.h
    state/inspection.cpp
    state/model_state.cpp
    state/recording.cpp
    state/requests.cpp
    state/script_steps.cpp
    state/script_view.cpp
    state/selection.cpp
    state/served_list.cpp
    state/served_log.cpp
    state/served_prompt.cpp
    state/server_switch.cpp
    state/shown_request.cpp
    state/shown_script.cpp
    state/steering.cpp
    state/tools.cpp
    tools/error_plot.cpp
    tools/tool_dialogs.cpp
    widgets/code_label.cpp
    widgets/text_cache.cpp
    widgets/theme.cpp
    widgets/widgets.cpp
)
set_target_properties(kvscope_gui PROPERTIES AUTOMOC ON)
target_include_directories(kvscope_gui PUBLIC .)
# Qt's `slots` macro would erase the step record's member of that name.
target_compile_definitions(kvscope_gui PUBLIC QT_NO_KEYWORDS)
target_link_libraries(kvscope_gui PUBLIC kvscope_core Qt6::Widgets PRIVATE PkgConfig::Md4c)
if(WIN32)
    target_sources(kvscope_gui PRIVATE shell/desktop_theme_windows.cpp)
    set_source_files_properties(shell/desktop_theme_windows.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # windows.h
else()
    target_sources(kvscope_gui PRIVATE shell/desktop_theme_portal.cpp)
    target_link_libraries(kvscope_gui PUBLIC Qt6::DBus)
endif()

set(resources ${PROJECT_SOURCE_DIR}/resources)
qt_add_resources(kvscope_gui kvscope_resources PREFIX / BASE ${resources}
    FILES ${resources}/kvscope.qss ${resources}/icons/kvscope.png ${resources}/icons/chevron.png
        ${resources}/icons/check.png ${resources}/tour/tour.kvcap)

add_executable(kvscope WIN32 main.cpp)
target_link_libraries(kvscope PRIVATE kvscope_gui CLI11::CLI11)
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)  # CLI11 runs once, and is slow to optimise
kvscope_windows_program(kvscope KVScope)
