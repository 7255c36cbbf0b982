#include <stdio.h>

const char *whose(void);

int main(void) { return puts(whose()) < 0; }
