# find_package(fxla) gives fxla::runtime, for a target that a C or C++ compiler links and that holds objects from
# fxla-flang.
get_filename_component(fxla_Fortran_COMPILER "${CMAKE_CURRENT_LIST_DIR}/../../../bin/fxla-flang" ABSOLUTE)
if(NOT TARGET fxla::runtime)
  execute_process(COMMAND "${fxla_Fortran_COMPILER}" --showme:link
                  OUTPUT_VARIABLE _fxla_flags OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  # The first flag holds the install's path, which may have spaces.
  string(REGEX MATCH "^(-Wl,.*,[^, ]+) (-lfxla_module .*)$" _ "${_fxla_flags}")
  separate_arguments(_fxla_libraries UNIX_COMMAND "${CMAKE_MATCH_2}")
  add_library(fxla::runtime INTERFACE IMPORTED)
  target_link_options(fxla::runtime INTERFACE "${CMAKE_MATCH_1}")
  target_link_libraries(fxla::runtime INTERFACE ${_fxla_libraries})
endif()
