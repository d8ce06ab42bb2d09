# shellcheck shell=bash disable=SC2154
# What the lab's test of examples/stripefs needs. Source it after lib.sh.

# use_stripefs PATH: puts a copy on PATH, where an ordinary user can run it too.
use_stripefs() {
    install -m 755 "$1" "$scratch/stripefs"
    PATH=$scratch:$PATH
}

# comes_back NAME FILE [PREFIX...]: the store returns exactly FILE under that name.
comes_back() {
    local copy=$2.$BASHPID.copy
    "${@:3}" stripefs get "$1" "$copy"
    cmp "$2" "$copy"
    rm "$copy"
}

# has_stripes DIRECTORY COUNT: that object server has at least so many.
has_stripes() {
    [ "$(find "$1/stripefs-objects/data" -type f | wc -l)" -ge "$2" ]
}
