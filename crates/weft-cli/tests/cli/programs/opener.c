/* Opens each library named, and prints whose it is. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++) {
    void *library = dlopen(argv[i], RTLD_NOW);
    puts(library ? ((const char *(*)(void))dlsym(library, "whose"))() : "refused");
  }
  return 0;
}
