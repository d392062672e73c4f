/* How the members of a group agree in a shrink or a grow: runtime/group/shrink_attempt.h and runtime/peers/witness.h.
 *
 * Ballots run side by side. Each reaches any members, in any order, and may stop anywhere. That covers every partition,
 * pause, lost message and wrong suspicion, and a coordinator's death. The tree only carries messages, so it is left out.
 * The ranks are on any hosts. A death shows only to whoever looks for it, so it is made to happen then.
 *
 * RANKS and BALLOTS give the size, and GROW adds a grow. Each WITHOUT_ switches one rule off. SHOW_LATE_DEATH asserts
 * that no decision outlives a member that had accepted it in a ballot that then stopped, which must be found false. */

#define ALL ((1 << RANKS) - 1)
#define BIT(r) (1 << (r))
#define HAS(set, r) (((set) & BIT(r)) != 0)
#define COUNT(set) (((set) & 1) + ((set) >> 1 & 1) + ((set) >> 2 & 1) + ((set) >> 3 & 1))
#define LOWEST(set) ((set) & (256 - (set)))

#ifdef WITHOUT_TIE_RULE
#define OUTWEIGHS(these, others) (COUNT(these) >= COUNT(others))
#else
#define OUTWEIGHS(these, others) \
  (COUNT(these) > COUNT(others) || (COUNT(these) == COUNT(others) && LOWEST(these) < LOWEST(others)))
#endif

byte host[RANKS];
byte promised[RANKS];
byte accepted_in[RANKS];
byte accepted[RANKS]; /* A proposal is known by the ballot that first made it. */
byte left_out[RANKS]; /* As each rank's goodbye tells, or its launcher's report. */
byte warned_by[RANKS];
byte ended;
byte decision;

byte built = ALL; /* The members that have the grown group's context. */
byte commits;     /* The proposals all of whose survivors have it. */
bool newcomers_go_on;

hidden byte other;

#define CAN_VOTE(r) ((r) < RANKS && !HAS(ended, r))
#define IS_DUE(r) (CAN_VOTE(r) && HAS(due, r) && promised[r] == ballot)

inline gather(r) {
  d_step {
    CAN_VOTE(r) && promised[r] < ballot;
    promised[r] = ballot;
    voters = voters | BIT(r);
#ifndef WITHOUT_ADOPTION
    if
    :: accepted_in[r] > latest -> latest = accepted_in[r]; proposal = accepted[r]
    :: else
    fi
#endif
  }
}

inline leave_out(r) {
  left_out[r] = left_out[r] | BIT(other);
  if
  :: host[other] == host[r] && HAS(ended, other) && !HAS(warned_by[r], other) -> cleared = cleared | BIT(other)
#ifndef WITHOUT_WARNINGS
  :: host[other] == host[r] && !HAS(ended, other) -> warned_by[other] = warned_by[other] | BIT(r)
#endif
#ifdef WITHOUT_DISTRUST_OF_REFUSALS
  :: host[other] != host[r] -> cleared = cleared | BIT(other)
#endif
  :: else
  fi;
  /* Its goodbye may have come, or its launcher's report. */
  if
#ifdef WITHOUT_WAITING_FOR_THE_END
  :: !HAS(left_out[other], r) -> cleared = cleared | BIT(other)
#endif
#ifdef WITHOUT_HONEST_GOODBYES
  :: HAS(ended, other) -> cleared = cleared | BIT(other)
#else
  :: HAS(ended, other) && !HAS(left_out[other], r) -> cleared = cleared | BIT(other)
#endif
  :: else
  fi
}

inline confirm(r) {
  d_step {
    IS_DUE(r);
    due = due & ~BIT(r);
    for (other : 0 .. RANKS - 1) {
      if
      :: !HAS(voters, other) -> leave_out(r)
      :: else
      fi
    }
  }
}

inline end(r) {
  d_step { CAN_VOTE(r) && !HAS(voters, r); ended = ended | BIT(r) }
}

inline accept(r) {
  d_step {
    IS_DUE(r);
    due = due & ~BIT(r);
    accepted_in[r] = ballot;
    accepted[r] = proposal;
#ifdef WITHOUT_WAITING_FOR_THE_DECISION
    newcomers_go_on = newcomers_go_on || HAS(commits, proposal)
#endif
  }
}

proctype coordinate(byte ballot) {
  byte voters, due, cleared, latest, proposal;
  do
  :: gather(0) :: gather(1) :: gather(2) :: gather(3)
  :: d_step {
       voters != 0;
       due = voters;
       if
       :: latest == 0 -> proposal = ballot; commits = commits | ((voters & ~built) == 0 -> BIT(ballot) : 0)
       :: else -> latest = 0
       fi
     }
     break
  od;
  do
  :: confirm(0) :: confirm(1) :: confirm(2) :: confirm(3)
  :: due != 0 -> if :: end(0) :: end(1) :: end(2) :: end(3) fi
  :: d_step { due == 0 && OUTWEIGHS(voters, ALL & ~voters & ~cleared); due = voters; voters = 0; cleared = 0 }
     break
  od;
  do
  :: accept(0) :: accept(1) :: accept(2) :: accept(3)
  :: due == 0 -> break
  od;
  atomic {
    /* At most one side ever goes on. */
    assert(decision == 0 || decision == proposal);
#ifdef SHOW_LATE_DEATH
    for (other : 0 .. RANKS - 1) { assert(decision != 0 || !HAS(ended, other) || accepted[other] != proposal) }
#endif
    decision = proposal;
#ifdef GROW
    /* Newcomers go on only with the members. */
    assert(!newcomers_go_on || HAS(commits, decision));
    newcomers_go_on = HAS(commits, decision);
#endif
  }
}

init {
  byte r, hosts = 1;
  atomic {
    for (r : 1 .. RANKS - 1) {
      if
      :: host[r] = 0
      :: hosts > 1 -> host[r] = 1
      :: hosts > 2 -> host[r] = 2
      :: host[r] = hosts; hosts++
      fi
    }
#ifdef GROW
    if
    :: built = ALL & ~BIT(RANKS - 1)
    :: skip
    fi;
#endif
    for (r : 1 .. BALLOTS) { run coordinate(r) }
    hosts = 0
  }
}
