# Writes HEADERS to OUTPUT as initializers of the form {name, text}.
set(entries "")
foreach(header IN LISTS HEADERS)
  cmake_path(GET header FILENAME name)
  file(READ "${header}" text)
  string(APPEND entries "{\"attnquant/${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "${entries}")
