// pair_style forcefield FILE [KEYWORD VALUE]...
// It hands LAMMPS's pairs to an exported model, exchanges that model's features with the ghost atoms between
// layers, and tallies the results. docs/engines.md has its use.

#include <cmath>
#include <iterator>
#include <optional>
#include <sstream>

#include "atom.h"
#include "comm.h"
#include "domain.h"
#include "error.h"
#include "force.h"
#include "memory.h"
#include "model.h"
#include "modify.h"
#include "neigh_list.h"
#include "neighbor.h"
#include "pair.h"
#include "update.h"

using namespace LAMMPS_NS;
using namespace forcefield;
using std::string;
using std::to_string;

namespace {

constexpr double EV_IN_KCAL_PER_MOL = 23.060548012069496;
constexpr double CLOSEST = 1e-4;         // Å; closer atoms count as one point
constexpr double HEAVIEST_HYDROGEN = 5;  // u, with masses repartitioned
constexpr int LONGEST_STRIDE = 40;       // steps from one check of the guard to the next
const string COLLAPSE = " Look for overlapping atoms, or shorten the timestep.";

string rounded(double value) {
  char text[32];
  snprintf(text, sizeof text, "%.3g", value);
  return text;
}

class PairForcefield : public Pair {
 public:
  explicit PairForcefield(LAMMPS *lmp) : Pair(lmp) {
    single_enable = restartinfo = reinitflag = 0;
    one_coeff = manybody_flag = no_virial_fdotr_compute = 1;
  }

  ~PairForcefield() override {
    if (allocated) memory->destroy(setflag), memory->destroy(cutsq);
  }

  void settings(int count, char **words) override {
    if (count % 2 == 0) fail("pair_style forcefield names an exported model, and then keywords with their values.");
    string level;
    limit = AUTO, charge.reset(), spin.reset();
    for (int at = 1; at < count; at += 2) {
      const string key = words[at], value = words[at + 1];
      if (key == "max_uncertainty")
        limit = value == "auto" ? AUTO : value == "none" ? NONE : std::max(utils::numeric(FLERR, value, false, lmp), 0.0);
      else if (key == "charge") charge = utils::numeric(FLERR, value, false, lmp);
      else if (key == "spin") spin = utils::inumeric(FLERR, value, false, lmp);
      else if (key == "level") level = value;
      else fail("Unknown keyword '" + key + "'. The choices are max_uncertainty, charge, spin and level.");
    }
    open(words[0], level);
    if (!guard && limit >= 0) fail("This model has no uncertainty, so max_uncertainty cannot be a number.");
    if (!guard && limit == AUTO && comm->me == 0)
      error->warning(FLERR, "This model has no uncertainty, so nothing marks the structures that it cannot know.");
    if (!guard) limit = NONE;
  }

  void coeff(int count, char **words) override {
    const int types = atom->ntypes;
    if (count != types + 2) fail("pair_coeff * * takes one element, or NULL, for each of the " + to_string(types) + " types.");
    if (!allocated) {
      memory->create(setflag, types + 1, types + 1, "pair:setflag");
      memory->create(cutsq, types + 1, types + 1, "pair:cutsq");
      allocated = 1;
    }
    species_of.assign(types + 1, -1);
    for (int type = 1; type <= types; type++) {
      string known;
      for (Word at = 0; at < numbers.size; at++) {
        if (symbols[numbers[at]] == words[type + 1]) species_of[type] = at;
        known += " " + symbols[numbers[at]];
      }
      if (species_of[type] < 0 && string(words[type + 1]) != "NULL")
        fail("pair_coeff names " + string(words[type + 1]) + ", but the model knows only" + known + ".");
    }
    for (int i = 1; i <= types; i++)
      for (int j = i; j <= types; j++) setflag[i][j] = species_of[i] >= 0 && species_of[j] >= 0;
  }

  void init_style() override {
    const string units = update->unit_style;
    if (units != "metal" && units != "real") fail("The model cannot work in `units " + units + "`. Use `units metal` or `units real`.");
    unit = units == "real" ? EV_IN_KCAL_PER_MOL : 1;
    if (species_of.empty()) fail("A new pair_style needs its pair_coeff.");
    if (!force->newton_pair) fail("The model needs `newton on`.");
    bool hides = neighbor->nex_type || neighbor->nex_group || neighbor->nex_mol || neighbor->includegroup;
    for (int at = 1; at <= 3; at++) hides |= atom->nbonds && !force->special_lj[at] && !force->special_coul[at];
    if (hides)
      fail("The model needs every pair. Remove `neigh_modify exclude` and `include`, and use `special_bonds lj/coul 1 1 1`.");
    check_masses();
    neighbor->add_request(this, NeighConst::REQ_FULL);
    counted = -1, is_current = false;
  }

  double init_one(int, int) override { return cutoff; }

  void compute(int eflag, int vflag) override {
    ev_init(eflag, vflag);
    if (vflag_atom || cvflag_atom) check_heat_flux();
    check_list();
    if (counted != atom->natoms) choose_state(), stride = wait = 0;
    is_double ? step<double>() : step<float>();
    is_current = true, is_estimated = false;
    if (limit != NONE && (limit != AUTO || --wait <= 0)) check_uncertainty();
  }

  // For `fix pair`, which all ranks reach together after the forces.
  void *extract_peratom(const char *name, int &columns) override {
    columns = 0;
    if (string(name) != "uncertainty") return nullptr;
    if (!guard) fail("This model has no uncertainty.");
    if (is_current && update->whichflag) estimate();
    uncertainties.resize(std::max<size_t>(uncertainties.size(), atom->nlocal + 1));
    return uncertainties.data();
  }

  void *extract(const char *name, int &dimensions) override {
    dimensions = 0;
    return string(name) == "uncertainty_flag" ? &unused_flag : nullptr;
  }

  double memory_usage() override {
    double bytes = Pair::memory_usage() + workspace.capacity;
    for (const auto &each : arrays) bytes += each.capacity;
    return bytes;
  }

  int pack_forward_comm(int count, int *atoms, double *buffer, int, int *) override {
    for (int at = 0; at < count; at++) std::memcpy(buffer + at * doubles(), row(atoms[at]), row_bytes);
    return count * doubles();
  }

  void unpack_forward_comm(int count, int first, double *buffer) override {
    for (int at = 0; at < count; at++) std::memcpy(row(first + at), buffer + at * doubles(), row_bytes);
  }

  int pack_reverse_comm(int count, int first, double *buffer) override {
    for (int at = 0; at < count; at++) std::memcpy(buffer + at * doubles(), row(first + at), row_bytes);
    return count * doubles();
  }

  void unpack_reverse_comm(int count, int *atoms, double *buffer) override {
    for (int at = 0; at < count; at++)
      is_double ? add<double>(row(atoms[at]), buffer + at * doubles()) : add<float>(row(atoms[at]), buffer + at * doubles());
  }

 private:
  static constexpr double AUTO = -1, NONE = -2;

  [[noreturn]] void fail(const string &message) const { error->all(FLERR, message); }
  [[noreturn]] void fail_alone(const string &message) const { error->one(FLERR, message); }

  // Setting up

  void open(const string &path, const string &level) {
    network.reset(), large.reset(), guard.reset(), species_of.clear();
    try {
      file = std::make_unique<File>(path, level);
    } catch (const std::runtime_error &cause) {
      fail_alone(path + ": " + cause.what() + ".");  // ranks may see other files, or have other processors
    }
    network.emplace(*file, "network"), large.emplace(*file, "large");
    if (file->has("guard.slots")) guard.emplace(*file, "guard");
    const Span<char> text = file->get<char>("symbols");
    std::istringstream stream(string(text.data, text.size));
    symbols.assign(std::istream_iterator<string>(stream), {});
    numbers = file->get("numbers"), cutoff = file->get<double>("cutoff")[0], is_double = file->get("tiling")[0] == 8;
    row_bytes = std::max({network->widest(), guard ? guard->widest() : 0, Word(3)}) * (is_double ? 8 : 4);
    comm_forward = comm_reverse = doubles();
    // With one layer, an atom's energy depends on its own edges alone, and their virials give the heat flux.
    centroidstressflag = network->widest() ? CENTROID_NOTAVAIL : CENTROID_AVAIL;
    if (comm->me == 0) utils::logmesg(lmp, "Running the " + file->level + " machine code in " + path + "\n");
  }

  // Isotopes and repartitioned masses pass, unless they match another element closely.
  void check_masses() const {
    const Span<double> masses = file->get<double>("masses");
    for (int type = 1; atom->mass && type <= atom->ntypes; type++) {
      if (species_of[type] < 0) continue;
      const auto gap = [&](Word number) { return std::abs(atom->mass[type] / masses[number] - 1); };
      const Word named = numbers[species_of[type]];
      const bool is_odd = gap(named) > 0.003 && !(named == 1 && atom->mass[type] < HEAVIEST_HYDROGEN);
      for (Word other = 1; other < masses.size; other++) {
        const bool is_known = std::count(numbers.data, numbers.data + numbers.size, other);
        if ((is_known && gap(other) < 0.003 && gap(named) > 0.1) || (is_odd && other > 1 && gap(other) < 0.001))
          fail("Type " + to_string(type) + " has the mass of " + symbols[other] + ", but `pair_coeff` makes it " +
               symbols[named] + ". List the elements there in the order of the types. If you mean that mass, move it by 0.5%.");
      }
    }
  }

  void check_heat_flux() const {
    if (modify->get_compute_by_style("^heat/flux").empty()) return;
    if (centroidstressflag != CENTROID_AVAIL)
      fail("A model of several layers has no virials per atom that give a heat flux. Use `fix thermal/conductivity` "
           "or `fix ehex`, or a model of the preset `fast`.");
    if (!modify->get_compute_by_style("^stress/atom").empty())
      fail("The heat flux is exact only with `compute centroid/stress/atom`. Use that in place of `stress/atom`.");
  }

  // LAMMPS may keep a list without looking at how far the atoms have moved.
  void check_list() {
    if (neighbor->every == 1 && neighbor->delay <= 1 && !neighbor->build_once) return;
    const double *positions = atom->nlocal ? atom->x[0] : nullptr;
    if (neighbor->ago == 0) return listed.assign(positions, positions + 3 * atom->nlocal);
    for (size_t at = 0; at < listed.size(); at += 3)
      if (std::hypot(positions[at] - listed[at], positions[at + 1] - listed[at + 1], positions[at + 2] - listed[at + 2]) >
          neighbor->skin / 2)
        fail_alone("The neighbour list is stale, and may hide pairs. Use `neigh_modify every 1 delay 0 check yes once no`.");
  }

  // The rows of all ranks, one after another.
  std::vector<double> gathered(std::vector<double> own, bool on_every_rank = true) const {
    std::vector<double> all;
    const auto append = [](int count, char *rows, void *onto) {
      if (auto *found = static_cast<std::vector<double> *>(onto))
        found->insert(found->end(), reinterpret_cast<double *>(rows), reinterpret_cast<double *>(rows) + count);
    };
    comm->ring(own.size(), sizeof(double), own.data(), 0, append, nullptr, on_every_rank || comm->me == 0 ? &all : nullptr);
    return all;
  }

  void choose_state() {
    const Word elements = numbers.size;
    std::vector<double> own(elements + 1), totals(elements + 1);  // the counts, and then the charge
    for (int i = 0; i < atom->nlocal; i++)
      if (const int species = species_of[atom->type[i]]; species >= 0) own[species]++, own.back() += atom->q ? atom->q[i] : 0;
    const std::vector<double> all = gathered(own);
    for (size_t at = 0; at < all.size(); at++) totals[at % totals.size()] += all[at];
    if (!charge && std::abs(totals.back()) > 0.5 && std::abs(totals.back() - std::round(totals.back())) > 0.1)
      fail("The atoms' charges sum to " + rounded(totals.back()) + ". State the total with the keyword `charge`.");
    total_charge = charge.value_or(std::round(totals.back()) + 0.0);
    double atoms = 0, electrons = -total_charge;
    for (Word at = 0; at < elements; at++) atoms += totals[at], electrons += totals[at] * numbers[at];
    const bool is_periodic = domain->xperiodic || domain->yperiodic || domain->zperiodic;
    const Word excess = !spin || (*spin == 1 && is_periodic) ? 0 : *spin - 1 - std::llround(electrons) % 2;

    const Span<double> states = file->get<double>("states");  // each one's charge, excess and energy
    const Span<Word> formulas = file->get("formulas");
    const Word width = elements + states.size / 3, *formula = formulas.data;
    while (formula + width < formulas.data + formulas.size && !std::equal(formula, formula + elements, totals.begin()))
      formula += width;
    for (state = 0; state < states.size / 3; state++) {
      const Word grade = formula[elements + state];
      if (std::abs(states[3 * state] - total_charge) < 1e-4 && (spin ? grade && states[3 * state + 1] == excess : grade == 2)) {
        state_energy = states.size > 3 && atoms ? states[3 * state + 2] / atoms : 0;
        counted = atom->natoms;
        return;
      }
    }
    fail("The model does not know this system at charge " + rounded(total_charge) +
         (spin ? " and multiplicity " + to_string(*spin) : "") + ". `forcefield info` lists its states.");
  }

  // A step

  template <class Real> void step() {
    const int own = atom->nlocal, all = own + atom->nghost;
    Real *species = arrays[SPECIES].reserve<Real>(all);
    Word *in_state = arrays[IN_STATE].reserve<Word>(own);
    for (int i = 0; i < all; i++) species[i] = std::max(species_of[atom->type[i]], 0);  // others have no edges
    for (int i = 0; i < own; i++) in_state[i] = state * numbers.size + Word(species[i]);
    find_edges<Real>();
    const Real *energies = arrays[ENERGIES].reserve<Real>(own), *slopes = arrays[SLOPES].reserve<Real>(3 * edges);
    arrays[FEATURES].reserve<Real>(own * network->features());
    run(network->work(own, edges) > file->get("tiling")[2] ? *large : *network);

    const double *offsets = file->get<double>("offsets").data;
    double checksum = 0;
    for (int at = 0; at < list->inum; at++) {
      const int i = list->ilist[at];
      const double energy = unit * (energies[i] + offsets[Word(species[i])] + state_energy);
      if (eflag_global) eng_vdwl += energy;
      if (eflag_atom) eatom[i] += energy;
      checksum += energy;
    }
    const Word *receivers = arrays[RECEIVERS].as<Word>(), *senders = arrays[SENDERS].as<Word>();
    for (Word edge = 0; edge < edges; edge++) {
      const double slope[3] = {unit * slopes[3 * edge], unit * slopes[3 * edge + 1], unit * slopes[3 * edge + 2]};
      double *receiver = atom->f[receivers[edge]], *sender = atom->f[senders[edge]];
      for (int axis = 0; axis < 3; axis++) receiver[axis] += slope[axis], sender[axis] -= slope[axis];
      checksum += slope[0] + slope[1] + slope[2];
      if (vflag_either) tally(receivers[edge], senders[edge], arrays[VECTORS].as<Real>() + 3 * edge, slope);
    }
    if (!std::isfinite(checksum)) fail_alone("The forces are not finite." + COLLAPSE);
  }

  template <class Real> void find_edges() {
    Word room = 1;
    for (int at = 0; at < list->inum; at++) room += list->numneigh[list->ilist[at]];
    Word *receivers = arrays[RECEIVERS].reserve<Word>(room), *senders = arrays[SENDERS].reserve<Word>(room), count = 0;
    Real *vectors = arrays[VECTORS].reserve<Real>(3 * room);
    const double reach = cutoff * cutoff, *positions = list->inum ? atom->x[0] : nullptr;
    for (int at = 0; at < list->inum; at++) {
      const int i = list->ilist[at], *near = list->firstneigh[i], *end = near + list->numneigh[i];
      const double own[3] = {positions[3 * i], positions[3 * i + 1], positions[3 * i + 2]};
      for (; near < end; near++) {
        const Word j = *near & NEIGHMASK;
        const double x = positions[3 * j] - own[0], y = positions[3 * j + 1] - own[1], z = positions[3 * j + 2] - own[2];
        const double square = x * x + y * y + z * z;
        if (square < CLOSEST * CLOSEST) fail_alone("Two atoms have met at one point." + COLLAPSE);
        // Written in any case, as a branch would often be mispredicted.
        receivers[count] = i, senders[count] = j;
        vectors[3 * count] = x, vectors[3 * count + 1] = y, vectors[3 * count + 2] = z;
        count += square < reach;
      }
    }
    edges = count;
  }

  // An edge's virial is shared evenly by its two atoms. For a heat flux it belongs to the sender.
  template <class Real> void tally(Word receiver, Word sender, const Real *vector, const double *slope) {
    constexpr int FIRST[] = {0, 1, 2, 0, 0, 1, 1, 2, 2}, SECOND[] = {0, 1, 2, 1, 2, 2, 0, 0, 1};
    for (int at = 0; at < 6; at++) {
      const double part = -(vector[FIRST[at]] * slope[SECOND[at]] + vector[SECOND[at]] * slope[FIRST[at]]) / 2;
      if (vflag_global) virial[at] += part;
      if (vflag_atom) vatom[receiver][at] += part / 2, vatom[sender][at] += part / 2;
    }
    for (int at = 0; cvflag_atom && at < 9; at++) cvatom[sender][at] -= vector[FIRST[at]] * slope[SECOND[at]];
  }

  void run(const Program &program) {
    const auto exchanging = [this](bool is_reverse, char *start, Word width) { exchange(is_reverse, start, width); };
    if (!program.run(atom->nlocal, atom->nghost, edges, arrays, workspace, exchanging))
      fail_alone("The model cannot follow this neighbour list." + COLLAPSE);
  }

  void exchange(bool is_reverse, char *start, Word width) {
    rows = start, row_bytes = width * (is_double ? 8 : 4);
    is_reverse ? comm->reverse_comm(this) : comm->forward_comm(this);
  }

  char *row(Word atom) const { return rows + atom * row_bytes; }
  Word doubles() const { return (row_bytes + 7) / 8; }

  template <class Real> void add(char *onto, const double *given) const {
    Real *__restrict sums = reinterpret_cast<Real *>(onto);
    const Real *__restrict parts = reinterpret_cast<const Real *>(given);
    for (Word at = 0, count = row_bytes / sizeof(Real); at < count; at++) sums[at] += parts[at];
  }

  // The uncertainty and the guard

  void estimate() {
    if (!is_estimated) is_double ? estimate<double>() : estimate<float>();
    is_estimated = true;
  }

  template <class Real> void estimate() {
    const int own = atom->nlocal, all = own + atom->nghost;
    const Real *slopes = arrays[SLOPES].as<Real>(), *found = arrays[GUARD].reserve<Real>(3 * own);
    const Word *receivers = arrays[RECEIVERS].as<Word>(), *senders = arrays[SENDERS].as<Word>();
    Real *forces = arrays[FORCES].reserve<Real>(3 * all);  // the model's alone, unlike those of LAMMPS
    std::fill_n(forces, 3 * all, 0);
    for (Word at = 0; at < 3 * edges; at++)
      forces[3 * receivers[at / 3] + at % 3] += slopes[at], forces[3 * senders[at / 3] + at % 3] -= slopes[at];
    exchange(true, arrays[FORCES].as(), 3);
    run(*guard);
    uncertainties.resize(own), limits.resize(own);
    for (int i = 0; i < own; i++) {
      uncertainties[i] = unit * found[3 * i];
      limits[i] = unit * (limit >= 0 ? limit : found[3 * i + 2] ? INFINITY : found[3 * i + 1]);
    }
  }

  // As forcefield/model/guard.py: the checks thin out while the trajectory is sound.
  void check_uncertainty() {
    estimate();
    enum { SHARE, ID, NUMBER, UNCERTAINTY, LIMIT, HAS_EXEMPT, WIDTH };
    std::vector<double> worst(WIDTH);
    for (int i = 0; i < atom->nlocal; i++) {
      if (const double share = uncertainties[i] / limits[i]; share > worst[SHARE])
        worst = {share, id(i), double(number(i)), uncertainties[i] / unit, limits[i] / unit, worst[HAS_EXEMPT]};
      if (std::isinf(limits[i])) worst[HAS_EXEMPT] = 1;
    }
    const std::vector<double> all = gathered(worst);
    bool has_exempt = false;
    for (auto each = all.begin(); each != all.end(); each += WIDTH) {
      has_exempt |= each[HAS_EXEMPT] != 0;
      if (std::pair(each[SHARE], each[ID]) > std::pair(worst[SHARE], worst[ID])) worst.assign(each, each + WIDTH);
    }
    const int longest = has_exempt ? 0 : std::lround(LONGEST_STRIDE * std::clamp(2 - 2 * worst[SHARE], 0.0, 1.0));
    stride = wait = std::min(2 * stride + 1, longest);
    if (worst[SHARE] > 1)
      fail("The force on atom " + to_string(Word(worst[ID])) + " (" + symbols[worst[NUMBER]] + ") is uncertain by " +
           rounded(worst[UNCERTAINTY]) + " eV/A, above the limit of " + rounded(worst[LIMIT]) +
           ". Check the elements, their order and the units. If they are right, label this structure (" + write_frame() +
           ") and train on it. To go on regardless, add `max_uncertainty none` to pair_style.");
  }

  double id(int i) const { return atom->tag_enable ? atom->tag[i] : 0; }
  Word number(int i) const { return species_of[atom->type[i]] < 0 ? 0 : numbers[species_of[atom->type[i]]]; }

  // Extended XYZ, under a name that no file has. Gives that name.
  string write_frame() const {
    std::vector<double> own;
    for (int i = 0; i < atom->nlocal; i++)
      if (const double *x = atom->x[i], *low = domain->boxlo; number(i))
        own.insert(own.end(), {id(i), double(number(i)), x[0] - low[0], x[1] - low[1], x[2] - low[2], uncertainties[i] / unit});
    const std::vector<double> all = gathered(own, false);
    if (comm->me) return "";
    std::vector<std::array<double, 6>> atoms(all.size() / 6);
    std::memcpy(atoms.data(), all.data(), all.size() * sizeof(double));
    std::sort(atoms.begin(), atoms.end());
    const string stem = "uncertain-" + to_string(update->ntimestep);
    string path = stem + ".xyz";
    for (int copy = 2; std::ifstream(path); copy++) path = stem + "-" + to_string(copy) + ".xyz";
    std::ofstream out(path);
    out.precision(12);
    const auto flag = [](int is_set) { return is_set ? " T" : " F"; };
    const double *h = domain->h, tilt = domain->triclinic;
    out << atoms.size() << "\nLattice=\"" << h[0] << " 0 0 " << tilt * h[5] << ' ' << h[1] << " 0 " << tilt * h[4] << ' '
        << tilt * h[3] << ' ' << h[2] << "\" Properties=species:S:1:pos:R:3:force_uncertainty:R:1:id:I:1 pbc=\""
        << flag(domain->xperiodic) + 1 << flag(domain->yperiodic) << flag(domain->zperiodic) << "\" charge=" << total_charge
        << (spin ? " spin=" + to_string(*spin) : "") << '\n';
    for (const auto &[id, number, x, y, z, uncertainty] : atoms)
      out << symbols[number] << ' ' << x << ' ' << y << ' ' << z << ' ' << uncertainty << ' ' << Word(id) << '\n';
    return out.flush() ? path : "which could not be written";
  }

  // The model
  std::unique_ptr<File> file;
  std::optional<Program> network, large, guard;
  std::vector<string> symbols;  // by atomic number
  Span<Word> numbers;           // by species
  double cutoff = 0;
  bool is_double = false;

  // The input
  std::vector<int> species_of;  // by type, and -1 for NULL
  std::optional<double> charge;
  std::optional<int> spin;
  double limit = AUTO, unit = 1;  // in eV/Å; and an eV in the input's units
  int unused_flag = 0;            // `fix pair` may ask for one

  // The system
  bigint counted = -1;  // its atoms, when the state was chosen
  Word state = 0;
  double total_charge = 0, state_energy = 0;  // the second per atom, in eV
  std::vector<double> listed;                 // the positions at the last search

  // The step
  std::array<Block, ARRAYS> arrays;
  Block workspace;
  Word edges = 0, row_bytes = 0;
  char *rows = nullptr;  // that are being exchanged
  bool is_current = false, is_estimated = false;
  std::vector<double> uncertainties, limits;  // in the input's units
  int stride = 0, wait = 0;
};

}  // namespace

extern "C" void *forcefield_pair(LAMMPS *lmp) { return static_cast<Pair *>(new PairForcefield(lmp)); }
extern "C" const char *forcefield_host(LAMMPS *lmp) { return lmp->version; }
