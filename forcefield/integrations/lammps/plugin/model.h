// A file from `forcefield export`, and running its programs. It knows nothing of LAMMPS.
// The kernels, and the runtime that replays their tables, are machine code in the file.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace forcefield {

using Word = int64_t;

// As in forcefield/model/programs.py.
enum Array { RECEIVERS, SENDERS, VECTORS, SPECIES, IN_STATE, ENERGIES, SLOPES, FEATURES, FORCES, GUARD, ARRAYS };

template <class T> struct Span {
  const T *data;
  Word size;
  const T &operator[](Word at) const { return data[at]; }
};

// Aligned memory that only grows, and does not keep its content when it does.
class Block {
 public:
  template <class T = char> T *reserve(Word count) {
    if (const Word bytes = count * sizeof(T) + 1; bytes > capacity) {
      start.reset();
      capacity = (bytes + bytes / 8 + PAGE) / PAGE * PAGE;
      start.reset(std::aligned_alloc(PAGE, capacity));
      if (!start) throw std::bad_alloc();
    }
    return as<T>();
  }
  template <class T = char> T *as() const { return static_cast<T *>(start.get()); }
  Word capacity = 0;

 private:
  static constexpr Word PAGE = 4096;
  std::unique_ptr<void, void (*)(void *)> start{nullptr, std::free};
};

class File {
 public:
  // An empty `level` stands for the best that this processor has.
  File(const std::string &path, std::string level) {
    std::ifstream stream(path, std::ios::binary);
    if (!stream) throw std::runtime_error("it cannot be opened");
    Word header[8] = {};  // the magic, the version, and the length and checksum of the rest
    stream.read(reinterpret_cast<char *>(header), sizeof header);
    if (std::memcmp(header, "FFLAMMPS", 8))
      throw std::runtime_error("it is no exported model. Make one with `forcefield export`");
    if (header[1] != 1) throw std::runtime_error("it is from another release of forcefield than this plugin");
    const Word length = Word(stream.seekg(0, std::ios::end).tellg()) - Word(sizeof header);
    if (length != header[2] || length < 0 ||
        !stream.seekg(sizeof header).read(bytes.reserve(length), length) || crc32(bytes.as(), length) != header[3])
      throw std::runtime_error("it is damaged or cut off. Copy or export it again");
    for (const char *at = bytes.as(); at < bytes.as() + length;) {
      const Word size = *reinterpret_cast<const Word *>(at + 56);
      sections[at] = {at + 64, size};
      at += 64 + (size + 63) / 64 * 64;
    }
    load(level);
  }
  File(const File &) = delete;
  ~File() { munmap(code, code_size); }

  bool has(const std::string &name) const { return sections.count(name); }
  template <class T = Word> Span<T> get(const std::string &name) const {
    const Span<char> &section = sections.at(name);
    return {reinterpret_cast<const T *>(section.data), section.size / Word(sizeof(T))};
  }
  Word kernel(Word number) const { return reinterpret_cast<Word>(code) + entries[number]; }

  std::string level;

 private:
  void load(const std::string &asked) {
#if defined(__x86_64__)
    const bool v2 = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
    const bool v3 = v2 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
    const bool v4 = v3 && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd");
    for (const auto &[name, runs] : {std::pair{"x86-64-v2", v2}, {"x86-64-v3", v3}, {"x86-64-v4", v4}})
      if (runs && (asked.empty() || asked == name)) level = name;
#endif
    if (level.empty())
      throw std::runtime_error("it has no code " + (asked.empty() ? "" : "of level " + asked + " ") + "that this processor can run");
    const Span<char> image = get<char>("code." + level);
    entries = get("entries." + level);
    code = mmap(nullptr, code_size = image.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (code == MAP_FAILED || mprotect(std::memcpy(code, image.data, code_size), code_size, PROT_READ | PROT_EXEC))
      throw std::runtime_error("this system does not let its code be made executable");
  }

  static uint32_t crc32(const char *data, Word length) {
    uint32_t table[256], sum = ~0u;
    for (uint32_t byte = 0; byte < 256; byte++) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xEDB88320 : 0);
    }
    for (Word at = 0; at < length; at++) sum = sum >> 8 ^ table[uint8_t(sum ^ data[at])];
    return ~sum;
  }

  Block bytes;
  std::map<std::string, Span<char>> sections;
  Span<Word> entries;
  void *code = nullptr;
  Word code_size = 0;
};

// Rows of `width` numbers for each atom. Forward, ghosts take their owners'. In reverse, they add theirs to those.
using Exchange = std::function<void(bool is_reverse, char *rows, Word width)>;

// The counterpart of ops/forms/cpu/plan.py, for one thread.
class Program {
 public:
  Program(const File &file, const std::string &name)
      : file(file), sizes(file.get(name + ".sizes")), facts(file.get(name + ".facts")),
        storage(file.get(name + ".storage")), targets(file.get(name + ".slots")),
        exchanges(file.get(name + ".exchanges")) {
    for (Word stage = 0; stage < facts[STAGES]; stage++)
      stages.push_back(file.get(name + ".stage" + std::to_string(stage)).data);
  }

  Word features() const { return facts[FEATURE_COUNT]; }

  // Of the rows that it exchanges, in numbers.
  Word widest() const {
    Word width = 0;
    for (Word at = 0; at < exchanges.size; at += 4) width = std::max(width, exchanges[at + 3]);
    return width;
  }

  // The bytes that it computes.
  Word work(Word atoms, Word edges) const {
    return atoms * sizes[2 * facts[ATOMS] + 1] + edges * sizes[2 * facts[EDGES] + 1];
  }

  // False if an index is out of bounds.
  bool run(Word atoms, Word ghosts, Word edges, const std::array<Block, ARRAYS> &arrays, Block &memory,
           const Exchange &exchange) const {
    const Word count = sizes.size / 2, tile_bytes = file.get("tiling")[1];
    const Word tiles = std::max<Word>((work(atoms, edges) + tile_bytes / 2) / tile_bytes, 1);
    std::vector<Word> reach(count), bounds((tiles + 1) * count), slots(targets.size / 2), strides(slots.size());
    for (Word at = 0; at < count; at++) reach[at] = at == facts[ATOMS] ? atoms : at == facts[EDGES] ? edges : sizes[2 * at];
    call(CUTTING, {count, tiles, word(reach.data()), word(bounds.data()), word(arrays[RECEIVERS].as()), facts[EDGES], facts[ATOMS]});
    reach[facts[ATOMS]] += ghosts;

    const char *constants = file.get<char>("constants").data;
    for (size_t at = 0; at < slots.size(); at++) {
      const Word kind = targets[2 * at], value = targets[2 * at + 1];
      if (kind == ARRAY) slots[at] = word(arrays[value].as());
      if (kind == CONSTANT) slots[at] = word(constants + value);
      if (kind == KERNEL) slots[at] = file.kernel(value);
    }
    const auto on_tiles = [&](Word kernel, Word entries, const Word *table, Word last) {
      return call(kernel, {count, tiles, 1, word(bounds.data()), word(reach.data()), word(slots.data()),
                           word(strides.data()), entries, word(table), last});
    };
    memory.reserve(on_tiles(PLACING, storage.size / 3, storage.data, 0));
    on_tiles(PLACING, storage.size / 3, storage.data, word(memory.as()));
    for (Word stage = 0; stage < facts[STAGES]; stage++) {
      if (on_tiles(RUNNING, stages[stage][0], stages[stage] + 1, 0)) return false;
      for (Word at = 0; at < exchanges.size; at += 4)
        if (exchanges[at] == stage)
          exchange(exchanges[at + 1], reinterpret_cast<char *>(slots[exchanges[at + 2]]), exchanges[at + 3]);
    }
    return true;
  }

 private:
  enum { EDGES, ATOMS, STAGES, FEATURE_COUNT };  // the facts; the first two are places among the sizes
  enum { CUTTING, PLACING, RUNNING };            // the first kernels
  enum { ARRAY = 1, CONSTANT, KERNEL };          // what a slot points to

  static Word word(const void *address) { return reinterpret_cast<Word>(address); }
  Word call(Word kernel, std::initializer_list<Word> words) const {
    return reinterpret_cast<Word (*)(const Word *)>(file.kernel(kernel))(words.begin());
  }

  const File &file;
  Span<Word> sizes, facts, storage, targets, exchanges;
  std::vector<const Word *> stages;
};

}  // namespace forcefield
