# Puts the notices of the libraries inside the wheel beside its metadata. They come from the conda
# packages that it is built with.

set(environment "$ENV{CONDA_PREFIX}")
set(destination "${SKBUILD_METADATA_DIR}/licenses")
foreach(package IN ITEMS
    clangdev llvmdev fmt libhwy nlohmann_json yaml-cpp-static zlib zstd-static)
  file(GLOB record "${environment}/conda-meta/${package}-[0-9]*.json")
  set(folder "")
  if(record)
    file(READ "${record}" record)
    string(JSON folder GET "${record}" extracted_package_dir)
  endif()
  if(NOT EXISTS "${folder}/info/licenses")
    message(FATAL_ERROR "The wheel needs the notice of ${package}, from conda's cache of "
      "packages. Build it with ./dev package, or under ./dev run. If that cache was cleaned, "
      "delete the environment, and ./dev makes it again.")
  endif()
  install(DIRECTORY "${folder}/info/licenses/" DESTINATION "${destination}/${package}")
endforeach()
install(DIRECTORY "${environment}/share/licenses/libstdc++" DESTINATION "${destination}")
