// Redirects libtorch's calls to some of its own exported functions, by rewriting its tables of linked addresses.
//
// No code is changed. Only torch's own libraries are looked at: they are loaded in full before the watch begins, and a
// library that another thread is still loading could not be changed safely.
#pragma once

#include <c10/util/ArrayRef.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <string_view>
#include <vector>

namespace leaktop {

class Slots {
 public:
  // Plans to send calls of `symbol` to `hook`, and keeps the function itself in `original`. Gives whether it exists.
  bool add(const char* symbol, void* hook, void** original) {
    if (!symbol) return false;
    // A preloaded library's function comes first, as it does for libtorch. Python loads libtorch_cuda out of our sight.
    *original = dlsym(RTLD_DEFAULT, symbol);
    void* cuda = *original ? nullptr : dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    if (cuda) *original = dlsym(cuda, symbol);
    if (*original) redirections_.push_back({symbol, hook, *original});
    return *original != nullptr;
  }

  // Finds the slots of all that was added. Gives false if one has none, as after link-time optimisation.
  bool find() {
    dl_iterate_phdr([](dl_phdr_info* library, size_t, void* self) { return static_cast<Slots*>(self)->scan(*library), 0; }, this);
    const auto has_slot = [&](const Redirection& redirection) {
      return std::ranges::any_of(slots_, [&](const Slot& slot) { return slot.hook == redirection.hook; });
    };
    return std::ranges::all_of(redirections_, has_slot);
  }

  // Gives false if the system has refused a write.
  bool redirect(bool on) const {
    return std::ranges::count_if(slots_, [&](const Slot& slot) { return !write(slot, on ? slot.hook : slot.original); }) == 0;
  }

 private:
  static constexpr const char* kLibraries[] = {"libc10.so", "libtorch_cpu.so", "libtorch_cuda.so", "libtorch_python.so"};

  struct Redirection {
    const char* symbol;
    void *hook, *original;
  };

  struct Slot {
    void** address;
    void *hook, *original;
    bool is_read_only;
  };

  static uintptr_t page_of(uintptr_t address) { return address & -static_cast<uintptr_t>(getpagesize()); }

  static bool write(const Slot& slot, void* value) {
    void* page = reinterpret_cast<void*>(page_of(reinterpret_cast<uintptr_t>(slot.address)));
    if (slot.is_read_only && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) return false;
    __atomic_store_n(slot.address, value, __ATOMIC_RELEASE);
    if (slot.is_read_only) mprotect(page, 1, PROT_READ);
    return true;
  }

  static bool is_torchs(std::string_view path) {
    const std::string_view file = path.substr(path.rfind('/') + 1);
    return std::ranges::any_of(kLibraries, [&](const char* name) { return file.starts_with(name); });
  }

  void scan(const dl_phdr_info& library) {
    if (!is_torchs(library.dlpi_name)) return;
    const uintptr_t base = library.dlpi_addr;
    uintptr_t tags[DT_NUM] = {}, relative = 0, read_only = 0, read_only_end = 0;
    for (const auto& segment : c10::ArrayRef(library.dlpi_phdr, library.dlpi_phnum)) {
      if (segment.p_type == PT_GNU_RELRO) {
        read_only = page_of(base + segment.p_vaddr);
        read_only_end = page_of(base + segment.p_vaddr + segment.p_memsz);
      } else if (segment.p_type == PT_DYNAMIC) {
        for (auto* entry = reinterpret_cast<const ElfW(Dyn)*>(base + segment.p_vaddr); entry->d_tag; ++entry) {
          if (entry->d_tag < DT_NUM) tags[entry->d_tag] = entry->d_un.d_val;
          if (entry->d_tag == DT_RELACOUNT) relative = entry->d_un.d_val;
        }
      }
    }
    // glibc adds the library's address to these tables' own, unless its dynamic section is read-only.
    const auto table = [&](int tag) { return tags[tag] < base ? base + tags[tag] : tags[tag]; };
    const auto relocations = [&](int tag, int size) {
      return c10::ArrayRef(reinterpret_cast<const ElfW(Rela)*>(table(tag)), tags[size] / sizeof(ElfW(Rela)));
    };
    const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(table(DT_SYMTAB));
    // The relocations that name no symbol come first, and are the great majority.
    for (const auto entries : {relocations(DT_RELA, DT_RELASZ).slice(relative), relocations(DT_JMPREL, DT_PLTRELSZ)}) {
      for (const auto& entry : entries) {
        const auto type = ELF64_R_TYPE(entry.r_info);
        if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) continue;
        const char* name = reinterpret_cast<const char*>(table(DT_STRTAB)) + symbols[ELF64_R_SYM(entry.r_info)].st_name;
        const uintptr_t address = base + entry.r_offset;
        for (const auto& [symbol, hook, original] : redirections_) {
          if (std::strcmp(name, symbol) != 0) continue;
          slots_.push_back({reinterpret_cast<void**>(address), hook, original, read_only <= address && address < read_only_end});
        }
      }
    }
  }

  std::vector<Redirection> redirections_;
  std::vector<Slot> slots_;
};

}  // namespace leaktop
