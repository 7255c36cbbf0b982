/* Checks that a call fails with a class, and with a message that has the call, the rank and a detail. */
#pragma once

#include "check.h"

static void check_refusal(int line, int code, int class, const char *call, const char *detail) {
  char text[MPI_MAX_ERROR_STRING], name[64], who[32];
  int length;
  MPI_Error_string(code, text, &length);
  snprintf(name, sizeof name, "%.*s", (int)strcspn(call, "("), call);
  snprintf(who, sizeof who, "rank %d", rank);
  if (class_of(code) != class || !strstr(text, name) || !strstr(text, who) || !strstr(text, detail))
    FAIL("line %d wants class %d and \"%s\", but got %d and \"%s\"", line, class, detail, class_of(code),
         text);
}

#define REFUSED(call, class, detail) check_refusal(__LINE__, call, class, #call, detail)

static void forgive(void) {
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
}
