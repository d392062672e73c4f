/* How members and newcomers come to be in one world: runtime/context/growth.cpp and newcomer.cpp.
 *
 * The members' agreement is one step here, with any voters, since membership.pml shows that it has one decision. Any
 * process may end between any two steps, and any member may be cut off before it hears the decision.
 *
 * MEMBERS and NEWCOMERS give the size, and member 0 leads. Each WITHOUT_ switches one rule off. */

#define BIT(r) (1 << (r))
#define HAS(set, r) (((set) & BIT(r)) != 0)
#define OLD ((1 << MEMBERS) - 1)
#define ALL ((1 << (MEMBERS + NEWCOMERS)) - 1)
#define RUNS(r) (!HAS(ended | in_grown | in_old | out, r))

mtype = { open, stands, fallen };
mtype decision = open;
byte survivors;

byte built;    /* They have the new world. */
byte complete; /* They have had the answer of the last gather. */
byte voted;
byte in_grown; /* Grow or join has succeeded. */
byte in_old;   /* Grow has failed, and the old group may be shrunk. */
byte out;      /* A member that is left behind, or a newcomer that waits for another growth. */
byte ended;

proctype member(byte r) {
  do
  :: d_step { RUNS(r) && !HAS(built, r); built = built | BIT(r) }
  /* It calls the growth off, without asking anyone. */
  :: d_step { RUNS(r) && !HAS(built, r); in_old = in_old | BIT(r) }
#ifdef WITHOUT_LAST_GATHER
  :: d_step { RUNS(r) && !HAS(voted, r) && HAS(built, r); complete = complete | BIT(r) }
#else
  :: d_step { RUNS(r) && !HAS(voted, r) && built == ALL; complete = complete | BIT(r) }
#endif
  :: d_step { RUNS(r) && HAS(built, r); voted = voted | BIT(r) }
  :: d_step { RUNS(r) && HAS(voted, r) && decision == open; survivors = survivors | BIT(r) }
  :: d_step {
       RUNS(r) && HAS(survivors, r) && decision == open;
       decision = ((survivors & ~complete) == 0 && HAS(survivors, 0) -> stands : fallen)
     }
  :: d_step { RUNS(r) && HAS(survivors, r) && decision == stands; in_grown = in_grown | BIT(r) }
  :: d_step { RUNS(r) && HAS(voted, r) && decision == fallen; in_old = in_old | BIT(r) }
  /* It has found no majority, or the others have gone on without it. */
#ifdef WITHOUT_LEAVING_BEHIND
  :: d_step { RUNS(r) && HAS(voted, r); in_old = in_old | BIT(r) }
#else
  :: d_step { RUNS(r) && HAS(voted, r); out = out | BIT(r) }
#endif
  :: ended = ended | BIT(r)
  od
}

proctype newcomer(byte r) {
  do
  :: d_step { RUNS(r); built = built | BIT(r) }
  :: d_step { RUNS(r) && !HAS(built, r); out = out | BIT(r) }
  /* The leader's word. */
  :: d_step { RUNS(r) && HAS(in_grown & ~ended, 0); in_grown = in_grown | BIT(r) }
#ifdef WITHOUT_INQUIRY
  :: d_step { RUNS(r) && HAS(ended | in_old | out, 0); out = out | BIT(r) }
#else
  :: d_step { RUNS(r) && (in_grown & ~ended & OLD) != 0; in_grown = in_grown | BIT(r) }
  /* All members have left the new world, or one invites it anew. */
  :: d_step { RUNS(r) && (((ended | in_old | out) & OLD) == OLD || in_old != 0); out = out | BIT(r) }
#endif
  :: ended = ended | BIT(r)
  od
}

init {
  byte r;
  atomic {
    for (r : 0 .. MEMBERS - 1) { run member(r) }
    for (r : MEMBERS .. MEMBERS + NEWCOMERS - 1) { run newcomer(r) }
  }
  /* In any state that the others reach. */
  atomic {
    /* Nobody goes on in the old group beside the grown one. */
    assert(in_grown == 0 || in_old == 0);
    /* No newcomer that runs is lost to a member that goes on. */
    assert((in_grown & ~ended & OLD) == 0 || (out & ~OLD) == 0)
  }
}
