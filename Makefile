EXTENSION = snowflake_pipe
EXTVERSION = 0.3.0

MODULE_big = snowflake_pipe
OBJS = $(patsubst %.c,%.o,$(sort $(wildcard $(addsuffix /*.c,src src/* src/*/* src/*/*/*))))
INSTALL_SCRIPT_FILE = sql/$(EXTENSION)--$(EXTVERSION).sql
UPDATE_SCRIPT_FILES = $(foreach old,0.1.0 0.2.0,sql/$(EXTENSION)--$(old)--$(EXTVERSION).sql)
DATA_built = $(INSTALL_SCRIPT_FILE) $(UPDATE_SCRIPT_FILES)
SCRIPTS = host/snowflake-pipe-host

PG_CPPFLAGS = -Isrc -I$(libpq_srcdir) -DSFPIPE_VERSION='"$(EXTVERSION)"'
PG_CFLAGS = -pthread -fvisibility=hidden -fno-plt -MMD -MP
SHLIB_LINK_INTERNAL = $(libpq)
SHLIB_LINK = -lcurl -lzstd -lcrypto -lexpat -lanl -pthread
EXTRA_CLEAN = $(OBJS:.o=.d)

REGRESS = $(sort $(basename $(notdir $(wildcard expected/*.out))))
TAP_TESTS = 1
PROVE_TESTS = t/*/*.pl

# Nothing here is called from queries often enough for JIT inlining to pay.
override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
-include $(PGXS)

# PGXS installs a script without its directory, but would remove it with that directory.
.PHONY: uninstall-scripts
uninstall: uninstall-scripts
uninstall-scripts:
	rm -f $(addprefix '$(DESTDIR)$(bindir)'/,$(notdir $(SCRIPTS)))

# Only sql/extension/0* creates tables.  sql/update/README says how an update is put together.
TABLES_SQL = $(sort $(wildcard sql/extension/0*.sql))
ROUTINES_SQL = $(sort $(wildcard sql/extension/[1-9]*.sql))

$(INSTALL_SCRIPT_FILE): $(TABLES_SQL) $(ROUTINES_SQL) sql/extension
	cat $(filter %.sql,$^) >$@

# Usage: $(call update_from,LATER VERSIONS)
update_from = sql/update/begin.sql $(sort $(wildcard $(1:%=sql/update/%/[0-4]*.sql))) $(ROUTINES_SQL) \
	$(sort $(wildcard $(1:%=sql/update/%/[5-9]*.sql))) sql/update/finish.sql sql/extension $(1:%=sql/update/%)

sql/$(EXTENSION)--0.1.0--$(EXTVERSION).sql: $(call update_from,0.2.0 0.3.0)
	cat $(filter %.sql,$^) >$@

sql/$(EXTENSION)--0.2.0--$(EXTVERSION).sql: $(call update_from,0.3.0)
	cat $(filter %.sql,$^) >$@

-include $(OBJS:.o=.d)
include $(wildcard mk/*.mk)
