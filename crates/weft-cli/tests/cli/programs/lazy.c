/* Says whether a first call binds its slot. A loader in profiling mode would take every call itself. */
#include <link.h>
#include <stdio.h>
#include <unistd.h>

extern char __data_start[];

int main(void) {
  char *table = NULL, before[4096];
  for (ElfW(Dyn) *entry = _DYNAMIC; entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == DT_PLTGOT) table = (char *)entry->d_un.d_ptr;
  long size = __data_start - table, changed = 0;
  for (long i = 0; i < size; i++) before[i] = ((volatile char *)table)[i];
  getppid();
  for (long i = 0; i < size; i++) changed |= before[i] != ((volatile char *)table)[i];
  return puts(changed ? "bound" : "not bound") < 0;
}
