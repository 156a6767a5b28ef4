# Only the headers of these are used here. Each library is loaded for the first image that needs it.
pkg_check_modules(CODECS REQUIRED libjpeg libpng libwebp)
find_package(GIF REQUIRED)

snug_component(image USES checkpoint text graph)
target_include_directories(snug_image SYSTEM PRIVATE ${CODECS_INCLUDE_DIRS} ${GIF_INCLUDE_DIRS})
