# Clang's package does not check versions, and finds the LLVM that goes with it.
find_package(Clang REQUIRED CONFIG)
if(LLVM_VERSION_MAJOR LESS 19 OR LLVM_VERSION_MAJOR GREATER 21)
  message(FATAL_ERROR "attnquant needs Clang 19 to 21, but ${Clang_DIR} is "
    "${LLVM_PACKAGE_VERSION}. Name another with -DClang_DIR=PREFIX/lib/cmake/clang.")
endif()
find_package(fmt REQUIRED CONFIG)
find_package(Threads REQUIRED)

file(GLOB runtime_headers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/runtime/include/attnquant/*.h")
add_custom_command(OUTPUT RuntimeHeaders.inc
  COMMAND "${CMAKE_COMMAND}" "-DHEADERS=${runtime_headers}" -DOUTPUT=RuntimeHeaders.inc
    -P "${CMAKE_CURRENT_SOURCE_DIR}/Parse/Embed.cmake"
  DEPENDS ${runtime_headers} Parse/Embed.cmake
  VERBATIM)

# Objects, because no other file names an annotator, so an archive would leave it out.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_library(attnquant-lib OBJECT ${sources} "${CMAKE_CURRENT_BINARY_DIR}/RuntimeHeaders.inc")
target_include_directories(attnquant-lib PUBLIC . PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_include_directories(attnquant-lib SYSTEM PUBLIC ${CLANG_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
target_compile_options(attnquant-lib PRIVATE ${ATTNQUANT_WARNINGS})
if(LLVM_VERSION_MAJOR LESS 20)
  target_include_directories(attnquant-lib PRIVATE Parse/Clang19)
endif()
if(NOT LLVM_ENABLE_RTTI)
  target_compile_options(attnquant-lib PUBLIC -fno-rtti)
endif()
target_compile_options(attnquant-lib PUBLIC ${ATTNQUANT_SYSTEM_ABI})
set_property(TARGET attnquant-lib PROPERTY LLVM_LIBRARY_DIR "${LLVM_LIBRARY_DIR}")

if(ATTNQUANT_WHEEL)
  # Clang's package would link its archives to the shared LLVM. The linker takes what it needs.
  file(GLOB archives "${LLVM_LIBRARY_DIR}/libclang[A-Z]*.a" "${LLVM_LIBRARY_DIR}/libLLVM*.a")
  list(APPEND archives "${LLVM_LIBRARY_DIR}/libz.a" "${LLVM_LIBRARY_DIR}/libzstd.a")
  target_link_libraries(attnquant-lib PUBLIC "$<LINK_GROUP:RESCAN,${archives}>" fmt::fmt-header-only)
  target_link_options(attnquant-lib PUBLIC -static-libstdc++ -static-libgcc LINKER:--gc-sections)
  install(DIRECTORY "${LLVM_LIBRARY_DIR}/clang/${LLVM_VERSION_MAJOR}/include"
    DESTINATION "${ATTNQUANT_PRIVATE_DIR}/clang/${LLVM_VERSION_MAJOR}")
  set(clang_home "../${ATTNQUANT_PRIVATE_DIR}")
else()
  target_link_libraries(attnquant-lib PUBLIC clang-cpp LLVM fmt::fmt)
  set(clang_home "${LLVM_LIBRARY_DIR}")
endif()
target_link_libraries(attnquant-lib PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(attnquant-lib PRIVATE "ATTNQUANT_LLVM_LIBRARY_DIR=\"${clang_home}\"")

target_precompile_headers(attnquant-lib PRIVATE
  <clang/AST/ASTContext.h>
  <clang/AST/ExprCXX.h>
  <clang/AST/StmtCXX.h>
  <clang/Frontend/CompilerInstance.h>
  <clang/Lex/Preprocessor.h>
  <fmt/format.h>
  <llvm/Support/JSON.h>)
