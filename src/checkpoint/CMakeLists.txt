# Only the headers of these two are used here; hub/late_library.h loads them when a download needs them.
find_package(CURL REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)

find_package(ZLIB REQUIRED)

snug_component(checkpoint USES base hardware encoding LIBRARIES ZLIB::ZLIB ${CMAKE_DL_LIBS})
target_include_directories(snug_checkpoint SYSTEM PRIVATE ${CURL_INCLUDE_DIRS} ${OPENSSL_INCLUDE_DIR})
