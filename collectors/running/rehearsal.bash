# Runs the script $0 as far as its `exec`, without any command that could change something.
# rehearsal.py sets $sgxprof_fd and $sgxprof_env, and reads the report, whose words end in NUL.
#
# With extdebug, bash calls the DEBUG trap before each simple command, in subshells and functions
# too, and skips the command if the trap fails. The trap sees the command before its expansion.

sgxprof_word='("([^"\\]|\\.)*"|'\''[^'\'']*'\''|\$\([^()]*\)|\\.|[^[:space:]"'\''\\])*'
sgxprof_assignment="^[A-Za-z_][A-Za-z0-9_]*\\+?=(\\([^()]*\\)|$sgxprof_word)( |\$)"
sgxprof_harmless_output='[0-9&]?> ?(/dev/null|&[12])( |$)'
sgxprof_harmless_options='^set( [-+][aefuvxE]*(o (errexit|nounset|pipefail|xtrace))?)*( --( .*)?)?$'
sgxprof_finds_and_acts='-(exec|ok|delete|fprint|fls)'

sgxprof_report() {
    builtin printf '%s\0' "$@" >&"$sgxprof_fd"
}

# Succeeds if a command, whose assignments have been taken off, only reads and sets variables.
sgxprof_is_harmless() {
    local command=$1
    while [[ $command =~ $sgxprof_harmless_output ]]; do
        command=${command/"${BASH_REMATCH[0]}"/}
    done
    case $command in
    '[[ '* | '(('*) return 0 ;;
    *'>'*) return 1 ;;
    esac
    case ${command%% *} in
    '' | : | '[' | test | true | false | echo | printf | export | unset | local | readonly) ;;
    for | case | break | continue | return | exit | shift | getopts | cd | pwd | type) ;;
    basename | dirname | readlink | realpath | which | nproc | uname | id | ls) ;;
    cat | cut | grep | head | tr | wc) ;;
    command) [[ $command == 'command -v '* ]] ;;
    set) [[ $command =~ $sgxprof_harmless_options ]] ;;
    find) ! [[ $command =~ $sgxprof_finds_and_acts ]] ;;
    exec) [[ $command != *'<'* ]] ;;
    *) builtin declare -F -- "${command%% *}" > /dev/null ;;
    esac
}

sgxprof_may_run() {
    local command=$BASH_COMMAND line=${BASH_LINENO[0]}
    # These are the commands of this file.
    [[ -z ${FUNCNAME[1]-} || ${FUNCNAME[1]} =~ ^(exec|sgxprof_report)$ ]] && return 0
    while [[ $command =~ $sgxprof_assignment ]]; do
        command=${command#"${BASH_REMATCH[0]}"}
    done
    sgxprof_is_harmless "$command" && return 0
    # The rest of the script may depend on what such a command prints or sets.
    if ((BASH_SUBSHELL)) || [[ ${command%% *} =~ ^(\.|source|eval|exec|read|mapfile|declare|set|shopt)$ ]]; then
        sgxprof_report needed "$line"
    else
        sgxprof_report skipped "$line"
    fi
    return 1
}

exec() {
    (($#)) || return 0 # It only redirects.
    if ((BASH_SUBSHELL)); then
        sgxprof_report needed "${BASH_LINENO[0]}"
    else
        builtin wait # Subshells in the background may still have something to report.
        sgxprof_report exec "$#" "$@" "$PWD"
        "$sgxprof_env" -0 >&"$sgxprof_fd"
    fi
    builtin exit
}

shopt -s extdebug
# The list keeps the trap's failure from ending a script that has `set -e`.
trap 'sgxprof_may_run && :' DEBUG
. "$0"
