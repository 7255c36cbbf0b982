/* A library that needs SIZE bytes of the static TLS block, as allocators and sanitizers do. */
static __thread char text[SIZE] __attribute__((tls_model("initial-exec"))) = "thread-local";

const char *whose(void) { return text; }
