#include "job_settings.h"

#include <unistd.h>

#include "support/settings.h"

namespace tutti::bench {

JobSettings read_job_settings() {
  const Settings settings(environ, nullptr);
  return {settings.flag("TUTTI_SHM"), settings.text("TUTTI_HOST_ID"), settings.flag("TUTTI_REPRODUCIBLE"),
          settings.flag("TUTTI_IN_NETWORK") && !settings.text("TUTTI_REDUCERS").empty(),
          settings.text("TUTTI_COMPRESS") != "none"};
}

}  // namespace tutti::bench
