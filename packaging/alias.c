/* Stands in for a link to bin/weft, which a wheel cannot hold. Weft acts on the name that it was called by.
 */
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
  char self[PATH_MAX], weft[PATH_MAX + sizeof "/weft"] = "/proc/self/exe";
  if (realpath(weft, self)) {
    snprintf(weft, sizeof weft, "%s/weft", dirname(self));
    execv(weft, argv);
  }
  perror(weft);
  return 127;
}
