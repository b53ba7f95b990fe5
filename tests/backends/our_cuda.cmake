# Writes our_cuda.h: our declarations under names that can stand beside cuda.h's, and lists of them.
file(READ ${OURS}/types.h types)
file(READ ${OURS}/functions.h functions)

string(REGEX MATCHALL "CU[A-Za-z0-9_]+ =" constants "${types}")
list(TRANSFORM constants REPLACE "(.*) =" "X(\\1)")
list(JOIN constants " " constants)

string(REGEX MATCHALL "} CU[A-Za-z0-9_]+" sized "${types}")
list(TRANSFORM sized REPLACE "} (.*)" "X(\\1)")
list(JOIN sized " " sized)

string(REGEX REPLACE "([ *(])CU" "\\1OUR_CU" types "${types}")
string(REPLACE "\"" "" functions "${functions}")
file(WRITE our_cuda.h
     "${types}${functions}#define CONSTANTS(X) ${constants}\n#define TYPES(X) ${sized}\n")
