// What LAMMPS loads. It opens the pair style only in the LAMMPS that it was built for.
// That is a library of its own, as another LAMMPS would reject it for a missing symbol, and name no cause.

#include <dlfcn.h>

#include <cstdio>
#include <string>

extern "C" int lammps_version(void *);
extern "C" int lammps_extract_setting(void *, const char *);

namespace {

#ifdef LAMMPS_BIGBIG
constexpr int ID_BYTES = 8;
#else
constexpr int ID_BYTES = 4;
#endif

struct Plugin {  // lammpsplugin_t, whose header is not always installed
  const char *version, *style, *name, *info, *author;
  void *creator, *handle;
};

void refuse(void *lmp, const std::string &cause) {
  if (lammps_extract_setting(lmp, "world_rank") == 0)
    fprintf(stderr, "ERROR: pair_style forcefield is not loaded, as %s. Run `forcefield plugin` for this LAMMPS.\n",
            cause.c_str());
}

}  // namespace

extern "C" void lammpsplugin_init(void *lmp, void *handle, void (*enter)(Plugin *, void *)) {
  const int release = lammps_version(lmp);
  if (release != BUILT_FOR)
    return refuse(lmp, "it was built for LAMMPS " + std::to_string(BUILT_FOR) + ", and this is " + std::to_string(release));
  if (lammps_extract_setting(lmp, "tagint") != ID_BYTES || lammps_extract_setting(lmp, "bigint") != 8)
    return refuse(lmp, "it was built for a LAMMPS with integers of other sizes");

  Dl_info own;
  dladdr(reinterpret_cast<void *>(&refuse), &own);
  const std::string path = own.dli_fname;
  void *style = dlopen((path.substr(0, path.rfind('/') + 1) + STYLE_FILE).c_str(), RTLD_NOW);
  if (!style) return refuse(lmp, std::string("it does not fit: ") + dlerror());

  const char *version = reinterpret_cast<const char *(*)(void *)>(dlsym(style, "forcefield_host"))(lmp);
  Plugin plugin = {version, "pair", "forcefield", "Models from `forcefield export`", "forcefield-kit",
                   dlsym(style, "forcefield_pair"), handle};
  enter(&plugin, lmp);
}
