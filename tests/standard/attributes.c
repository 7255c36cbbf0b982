/* What programs attach to objects: attributes and info. */
#include "../check.h"

static int deleted;

/* Callbacks call MPI themselves, as those of libraries do. */
static int copy_next(MPI_Comm comm, int key, void *extra, void *value, void *copy, int *keep) {
  CHECK(size_of(comm) == ranks && extra == &deleted && key != MPI_KEYVAL_INVALID);
  *(int **)copy = (int *)value + 1, *keep = 1;
  return MPI_SUCCESS;
}

static int note_deletion(MPI_Comm comm, int key, void *value, void *extra) {
  MPI_Barrier(comm);
  *(int *)extra += *(int *)value;
  return MPI_SUCCESS;
}

static void *attribute(MPI_Comm comm, int key) {
  void *value;
  int found;
  MPI_Comm_get_attr(comm, key, &value, &found);
  return found ? value : NULL;
}

TEST(attributes_are_copied_and_deleted_by_their_callbacks) {
  int values[] = {1, 10, 100}, counted, shared, private;
  MPI_Comm comm, copy;
  MPI_Comm_create_keyval(copy_next, note_deletion, &counted, &deleted);
  MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &shared, NULL);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &private, NULL);
  MPI_Comm_dup(WORLD, &comm);
  CHECK(!attribute(comm, counted));
  MPI_Comm_set_attr(comm, counted, values);
  MPI_Comm_set_attr(comm, shared, values);
  MPI_Comm_set_attr(comm, private, values);
  MPI_Comm_dup(comm, &copy);
  CHECK(attribute(copy, counted) == values + 1 && attribute(copy, shared) == values &&
        !attribute(copy, private));

  MPI_Comm_set_attr(comm, counted, values + 2);
  CHECK_EQ(deleted, 1);
  MPI_Comm_delete_attr(comm, counted);
  CHECK(deleted == 101 && !attribute(comm, counted));
  MPI_Comm_free_keyval(&counted), MPI_Comm_free_keyval(&shared), MPI_Comm_free_keyval(&private);
  CHECK_EQ(counted, MPI_KEYVAL_INVALID);
  MPI_Comm_free(&comm), MPI_Comm_free(&copy);
  CHECK_EQ(deleted, 111);
}

static int note_type_deletion(MPI_Datatype type, int key, void *value, void *extra) {
  ++*(int *)value;
  return MPI_SUCCESS;
}

TEST(datatypes_have_attributes_too) {
  int key, found, deletions = 0, *value;
  MPI_Datatype type, copy;
  MPI_Type_create_keyval(MPI_TYPE_DUP_FN, note_type_deletion, &key, NULL);
  MPI_Type_contiguous(2, MPI_INT, &type);
  MPI_Type_set_attr(type, key, &deletions);
  MPI_Type_dup(type, &copy);
  MPI_Type_get_attr(copy, key, &value, &found);
  CHECK(found && value == &deletions);
  MPI_Type_free(&type), MPI_Type_free(&copy), MPI_Type_free_keyval(&key);
  CHECK_EQ(deletions, 2);
}

static int cleanups;

static int clean_up(MPI_Comm comm, int key, void *value, void *extra) {
  int finalized;
  MPI_Finalized(&finalized);
  CHECK(!finalized && (intptr_t)value == 2 - cleanups++);
  MPI_Barrier(WORLD);
  return MPI_SUCCESS;
}

static void check_cleanups(void) {
  if (cleanups != 2) fprintf(stderr, "MPI_Finalize ran %d of 2 callbacks\n", cleanups), _Exit(1);
}

TEST(finalize_first_deletes_the_attributes_of_self_in_reverse) {
  for (intptr_t number = 1; number <= 2; number++) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, clean_up, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, (void *)number);
  }
  atexit(check_cleanups);
}

TEST(info_is_a_list_of_keys_and_values) {
  char text[MPI_MAX_INFO_KEY + 1];
  int keys, length, found;
  MPI_Info info, copy;
  MPI_Info_create(&info);
  MPI_Info_set(info, "first", "old");
  MPI_Info_set(info, "second", "two");
  MPI_Info_set(info, "first", "a longer value");
  MPI_Info_dup(info, &copy);
  MPI_Info_delete(info, "first");
  MPI_Info_get_nkeys(info, &keys);
  MPI_Info_get_nthkey(info, 0, text);
  CHECK(keys == 1 && !strcmp(text, "second"));
  MPI_Info_get(info, "first", 20, text, &found);
  CHECK(!found);
  MPI_Info_get_valuelen(copy, "first", &length, &found);
  CHECK(found && length == 14);
  MPI_Info_get(copy, "first", length, text, &found);
  CHECK(found && !strcmp(text, "a longer value"));
#if MPI_VERSION >= 4
  length = 5;
  MPI_Info_get_string(copy, "first", &length, text, &found);
  CHECK(found && length == 15 && !strcmp(text, "a lo"));
#endif
  MPI_Info_free(&info), MPI_Info_free(&copy);
  CHECK(info == MPI_INFO_NULL);
}
