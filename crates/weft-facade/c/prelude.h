/* TABLE is the name of the table of entry points, as a string. */
#if defined(__x86_64__)
#define JUMP(index) "movq " TABLE "@GOTPCREL(%rip), %r11\n jmp *8*" #index "(%r11)\n"
#elif defined(__aarch64__)
#define JUMP(index)                                                  \
    "adrp x16, :got:" TABLE "\n ldr x16, [x16, :got_lo12:" TABLE "]\n" \
    "ldr x16, [x16, #8*" #index "]\n br x16\n"
#else
#error "Weft's facades exist for x86-64 and aarch64"
#endif

/* The plain name is a weak alias of the inner one, so that a profiler can replace it. */
#define ENTRY(name, inner, index)                                               \
    __asm__(".pushsection .text\n .p2align 4\n .globl " #inner "\n"             \
            ".type " #inner ", %function\n" #inner ":\n" JUMP(index)            \
            ".size " #inner ", . - " #inner "\n"                                \
            ".weak " #name "\n .set " #name ", " #inner "\n .popsection\n");

/* Only an object's address matters, but a copy relocation insists on its size. */
#define OBJECT(name, size)                                                    \
    __asm__(".pushsection .bss\n .p2align 6\n .globl " #name "\n"             \
            ".type " #name ", %object\n .size " #name ", " #size "\n"         \
            #name ": .zero " #size "\n .popsection\n");

