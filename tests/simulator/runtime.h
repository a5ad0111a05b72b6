/* What translated PTX runs on: its number formats, and a scheduler for the threads of a block.
 *
 * A kernel is a function that runs one thread until it ends or has to wait. All of a thread's state is in its frame,
 * so the next call goes on from where it stopped. No header is included, to save compile time. */

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef __int128 s128;
typedef _Float16 f16;
typedef float f32;
typedef double f64;

int fesetround(int mode);
#ifdef __x86_64__
enum { ROUND_rn = 0, ROUND_rm = 0x400, ROUND_rp = 0x800, ROUND_rz = 0xc00 };
#else /* Arm */
enum { ROUND_rn = 0, ROUND_rp = 0x400000, ROUND_rm = 0x800000, ROUND_rz = 0xc00000 };
#endif

/* Registers hold bits. as_f32 reads them as a number, and bits_f32 does the reverse. */
#define FLOAT_FORMAT(F, U)                                                          \
    static inline F as_##F(u64 bits) { return (union { U u; F f; }){.u = bits}.f; } \
    static inline u64 bits_##F(F x) { return (union { U u; F f; }){.f = x}.u; }
FLOAT_FORMAT(f16, u16)
FLOAT_FORMAT(f32, u32)
FLOAT_FORMAT(f64, u64)

static inline f32 as_bf16(u64 bits) { return as_f32(bits << 16); }

static inline u64 bits_bf16(f32 x) {
    u64 bits = bits_f32(x), odd = bits >> 16 & 1;
    return x != x ? 0x7fff : (bits + 0x7fff + odd) >> 16; /* to nearest, ties to even */
}

static inline f32 flush_to_zero(f32 x) { return bits_f32(x) & 0x7f800000 ? x : __builtin_copysignf(0, x); }

/* Each half byte of `selector` picks one of the eight bytes, or with its top bit that byte's sign. */
static inline u32 permute_bytes(u32 low, u32 high, u32 selector) {
    u64 bytes = (u64)high << 32 | low;
    u32 result = 0;
    for (int i = 0; i < 4; i++, selector >>= 4) {
        s8 byte = bytes >> 8 * (selector & 7);
        result |= (u32)(u8)(selector & 8 ? byte >> 7 : byte) << 8 * i;
    }
    return result;
}

typedef enum { READY, AT_BARRIER, AT_WARP_SYNC, EXITED } State;

typedef struct {
    u32 tid[3], lane, warp;
    State state;
    int resume;    /* the wait at which it stopped, or 0 at the start */
    u32 members;   /* at a warp sync: the lanes that it meets, */
    u64 offered;   /* and its value for them */
    u64 published; /* that value, kept while the others read it */
    u64 *frame;
} Thread;

static Thread threads[1024];
static u32 ctaid[3], nctaid[3], ntid[3];
static char **arguments, shared[232448] __attribute__((aligned(128)));
static int trapped;

#define WAIT(STATE, N) self->state = STATE, self->resume = N; return; resume_##N:
#define LANE(L) threads[32 * self->warp + (L)]

static inline u32 ballot(Thread *self) {
    u32 votes = 0;
    for (int lane = 0; lane < 32; lane++)
        if (self->members >> lane & 1 && LANE(lane).published) votes |= 1u << lane;
    return votes;
}

/* Release each group of a warp's `size` lanes that has met. Returns whether there was one. */
static int release_lanes(Thread *warp, u32 size) {
    u32 live = 0, waiting = 0, released = 0;
    for (u32 lane = 0; lane < size; lane++) {
        live |= (u32)(warp[lane].state != EXITED) << lane;
        waiting |= (u32)(warp[lane].state == AT_WARP_SYNC) << lane;
    }
    for (u32 lane = 0; lane < size; lane++) {
        Thread *thread = warp + lane;
        if (thread->state != AT_WARP_SYNC || thread->members & live & ~waiting) continue;
        thread->members &= live;
        thread->published = thread->offered;
        thread->state = READY;
        released = 1;
    }
    return released;
}

/* Returns 0 on a trap or a deadlock. */
static int run_block(void (*kernel)(Thread *), u32 size) {
    for (u32 i = 0; i < size; i++) threads[i].state = READY, threads[i].resume = 0;
    while (!trapped) {
        u32 counts[4] = {0}, released = 0;
        for (Thread *thread = threads; thread < threads + size; thread++) {
            if (thread->state == READY) {
                thread->state = EXITED; /* unless it stops to wait */
                kernel(thread);
            }
            counts[thread->state]++;
        }
        if (counts[EXITED] == size) break;
        if (counts[AT_WARP_SYNC]) {
            for (u32 i = 0; i < size; i += 32) released |= release_lanes(threads + i, size - i < 32 ? size - i : 32);
            if (!released) return 0;
        } else {
            for (u32 i = 0; i < size; i++)
                if (threads[i].state == AT_BARRIER) threads[i].state = READY;
        }
    }
    return !trapped;
}

static int run_grid(void (*kernel)(Thread *), u64 frame_words, u32 *grid, u32 *block, char **given) {
    u32 size = block[0] * block[1] * block[2], ok = 1;
    u64 *frames = __builtin_malloc(size * frame_words * sizeof(u64));
    for (u32 i = 0; i < size; i++) {
        u32 x = i % block[0], y = i / block[0] % block[1], z = i / block[0] / block[1];
        threads[i] = (Thread){.tid = {x, y, z}, .lane = i % 32, .warp = i / 32, .frame = frames + i * frame_words};
    }
    for (int axis = 0; axis < 3; axis++) nctaid[axis] = grid[axis], ntid[axis] = block[axis];
    arguments = given;
    trapped = 0;
    for (ctaid[2] = 0; ctaid[2] < grid[2]; ctaid[2]++)
        for (ctaid[1] = 0; ctaid[1] < grid[1]; ctaid[1]++)
            for (ctaid[0] = 0; ctaid[0] < grid[0] && ok; ctaid[0]++) ok = run_block(kernel, size);
    __builtin_free(frames);
    return ok;
}
