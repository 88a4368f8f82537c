#!/bin/sh
# Read TigerVNC's log, and keep keycodes free for the characters that its keymap lacks.
# It binds each such character to one of 19 free keycodes, and before 1.14.1 never frees one.

# Enough for an alphabet. About 30 more stay free, for a phrase that arrives all at once.
KEPT=48

free() { printf 'keycode %s =\n' "$@" | xmodmap -; }

# Chromium takes the others for Back, Reload and the like, whatever character is bound to them.
free_multimedia_keys() {
    xmodmap -pke | awk '
        $4 !~ /^XF86/ || $2 ~ /^(208|212|215|223|225)$/ { next }
        $2 >= 182 || ($2 >= 153 && $2 <= 162) { print "keycode", $2, "=" }
    ' | xmodmap -
}

# The arguments are the bound keycodes, oldest first.
set --
while IFS= read -r line; do
    case $line in
    *[Cc]"reated VNC server"*) free_multimedia_keys ;;
    *"Added unknown keysym"*)
        set -- "$@" "${line##* }"
        if [ $# -gt $KEPT ]; then
            free "$1"
            shift
        fi
        ;;
    *"Failure adding new keysym"*)
        # A change of layout brings the multimedia keys back.
        free_multimedia_keys
        [ $# = 0 ] || free "$@"
        set --
        ;;
    esac
    # What was typed stays out of the journal.
    case $line in *keysym*) ;; *) printf '%s\n' "$line" ;; esac
done
