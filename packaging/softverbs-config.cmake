# find_package(softverbs) defines softverbs::softverbs, the library behind softverbs.h, and
# softverbs::command, for tests: add_test(NAME mine COMMAND softverbs::command check -- $<TARGET_FILE:mine>)
get_filename_component(softverbs_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET softverbs::softverbs)
  add_library(softverbs::softverbs SHARED IMPORTED)
  set_target_properties(softverbs::softverbs PROPERTIES
    IMPORTED_LOCATION "${softverbs_PREFIX}/lib/softverbs/libsoftverbs.so"
    IMPORTED_SONAME libsoftverbs.so
    INTERFACE_INCLUDE_DIRECTORIES "${softverbs_PREFIX}/include")
  add_executable(softverbs::command IMPORTED)
  set_target_properties(softverbs::command PROPERTIES IMPORTED_LOCATION "${softverbs_PREFIX}/bin/softverbs")
endif()
