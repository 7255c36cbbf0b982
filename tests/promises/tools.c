/* What tools and bindings can ask: settings, levels and the properties of Fortran. */
#include "../check.h"

static MPI_T_cvar_handle progress;

__attribute__((constructor)) static void change_a_setting_before_the_start(void) {
  int provided, index, room;
  MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
  CHECK_EQ(MPI_T_cvar_get_index("WEFT_PROGRESS", &index), MPI_SUCCESS);
  MPI_T_cvar_handle_alloc(index, NULL, &progress, &room);
  CHECK_EQ(MPI_T_cvar_write(progress, "perhaps"), MPI_T_ERR_INVALID);
  CHECK_EQ(MPI_T_cvar_write(progress, "NO"), MPI_SUCCESS);
}

TEST(a_setting_is_fixed_once_mpi_runs) {
  char value[4096], name[6];
  int length = sizeof name, count;
  CHECK_EQ(MPI_T_cvar_write(progress, "on"), MPI_T_ERR_CVAR_SET_NEVER);
  MPI_T_cvar_read(progress, value);
  CHECK(!strcmp(value, "off"));
  MPI_T_cvar_get_info(0, name, &length, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
  CHECK(!strcmp(name, "WEFT_"));
  MPI_T_cvar_get_num(&count);
  CHECK_EQ(MPI_T_cvar_get_info(count, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
           MPI_T_ERR_INVALID_INDEX);
}

TEST(unexpected_messages_are_counted) {
  MPI_T_pvar_session session;
  MPI_T_pvar_handle handle;
  unsigned long long waiting, left;
  int index, count;
  MPI_T_pvar_session_create(&session);
  MPI_T_pvar_get_index("unexpected_messages", MPI_T_PVAR_CLASS_LEVEL, &index);
  MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count);
  CHECK_EQ(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES), MPI_SUCCESS);
  for (int tag = 0; tag < 3; tag++) MPI_Send(NULL, 0, MPI_INT, 0, tag, MPI_COMM_SELF);
  /* A probe that names its source may leave the message on the link. */
  MPI_Probe(MPI_ANY_SOURCE, 2, MPI_COMM_SELF, MPI_STATUS_IGNORE);
  MPI_T_pvar_read(session, handle, &waiting);
  for (int tag = 0; tag < 3; tag++) MPI_Recv(NULL, 0, MPI_INT, 0, tag, MPI_COMM_SELF, MPI_STATUS_IGNORE);
  MPI_T_pvar_read(session, handle, &left);
  CHECK_EQ(waiting - left, 3);
}

TEST(fortran_has_fixed_properties) {
  MPI_Info info;
  char value[8];
  int found, truth[] = {BLANK, BLANK, BLANK};
  MPI_Abi_get_fortran_info(&info);
  MPI_Info_get_string(info, "mpi_double_precision_size", &(int){sizeof value}, value, &found);
  CHECK(found && !strcmp(value, "8"));
  MPI_Abi_get_fortran_booleans(sizeof(int), &truth[1], &truth[0], &found);
  CHECK(found && truth[0] == 0 && truth[1] == 1 && truth[2] == BLANK);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  CHECK_CLASS(MPI_Abi_set_fortran_info(info), MPI_ERR_ABI);
}
