# Writes OUTPUT, a C file with the text of each of FILES (paths under ROOT); see base/embedded.h.
set(arrays "")
set(table "")
foreach(path IN LISTS FILES)
  string(MAKE_C_IDENTIFIER "${path}" name)
  file(READ "${ROOT}/${path}" bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  string(APPEND arrays "static const unsigned char ${name}[] = {${bytes}0};\n")
  string(APPEND table "    {\"${path}\", (const char *)${name}},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"base/embedded.h\"\n\n${arrays}\n"
     "const embedded_file embedded_files[] = {\n${table}    {0},\n};\n")
