/* assert is built into NVRTC, which looks at NDEBUG before the source can define it. */
#ifdef NDEBUG
#undef assert
#define assert(...) ((void)0)
#endif
