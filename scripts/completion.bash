# Bash completion for shardtrain's programs, which are asked for their own flags and config keys.
#   source scripts/completion.bash

_shardtrain() {
  # Bash's own words are also split at "=".
  local line=${COMP_LINE:0:COMP_POINT} words
  read -ra words <<<"$line"
  [[ $line != *[[:space:]] ]] || words+=("")
  local command=("${1/#\~/$HOME}") typed=${words[-1]} previous=${words[-2]}
  if [[ $typed == --*=* ]]; then previous=${typed%%=*} typed=${typed#*=}; fi

  if [[ ${1##*/} == orchestrate && ${words[1]} != -* ]]; then
    if ((${#words[@]} == 2)); then
      mapfile -t COMPREPLY < <(compgen -W "$("${command[@]}" --commands)" -- "$typed")
      return
    fi
    command+=("${words[1]}")
  fi
  mapfile -t COMPREPLY < <("${command[@]}" --complete="$previous $typed" 2>/dev/null)
  if [[ $typed == *=* && $COMP_WORDBREAKS == *=* ]]; then COMPREPLY=("${COMPREPLY[@]#*=}"); fi
  if [[ ${COMPREPLY[0]-} == *= ]]; then compopt -o nospace; fi
}

complete -o default -F _shardtrain orchestrate shardtrain-worker shardtrain-averager
