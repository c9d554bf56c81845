/* How this kernel's work is laid out. compiler/codegen/tuning.py chooses the numbers. */

#define THREADS $threads
#define UNROLL $unroll
#define WALK $walk
#define TEAM $team_threads
#define LEAST_RESIDENT $least_resident

#define WARPS (THREADS / WARP)
#define LANE (THREAD % WARP)
#define MEMBER (THREADS > TEAM ? THREAD % TEAM : THREAD)
#define TEAM_WARPS ((TEAM + WARP - 1) / WARP)
#define TEAM_LANES (TEAM < WARP ? TEAM : WARP)
