# shellcheck shell=bash
# Completion for `tutti`. It reads the commands and options from the program's own help, so it never falls behind.

_tutti_options() {
  "$@" --help 2>/dev/null | sed -nE 's/^  (-. \[ )?(--[A-Za-z0-9_-]+).*/\2/p; s/^  (-[A-Za-z]) [^[].*/\1/p'
}

# Prints the values that an option takes, where they are few.
_tutti_values() {
  case $1:$2 in
    run:--net) echo socket ib ucx ;;
    plan:--operator) echo built_in commutative ordered ;;
    bench:--compare) echo mpi self float32 plain ;;
    bench:--placement) echo out in both ;;
    bench:--memory) echo malloc tutti ;;
    bench:-o | bench:--op) echo sum prod min max avg band bor bxor all ;;
    bench:-d | bench:--datatype) echo {,u}int{8,16,32,64} float{16,32,64} bfloat16 long_double float8_e{4m3,5m2} all ;;
  esac
}

_tutti() {
  local program=${COMP_WORDS[0]/#\~/$HOME} command=${COMP_WORDS[1]} word=${COMP_WORDS[COMP_CWORD]} choices
  local before=${COMP_WORDS[COMP_CWORD - 1]}
  if ((COMP_CWORD == 1)); then
    choices="--help --version $("$program" --help 2>/dev/null | sed -nE '/^Commands:/,/^$/s/^  ([a-z]+).*/\1/p')"
  elif [[ $word == -* ]]; then
    choices=$(_tutti_options "$program" "$command")
  else
    choices=$(_tutti_values "$command" "$before")
  fi
  if [[ $command =~ ^(bench|plan)$ && -z $choices && ($before != -* || $before =~ ^--(brief|json|gpu)$) ]]; then
    choices=$("$program" "$command" --help | sed -n '/^Collectives:/,/^$/p' | sed -E 's/^Collectives:|\([^)]*\)| or |[,.]/ /g')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

# Whatever is left is a file.
complete -o default -F _tutti tutti
