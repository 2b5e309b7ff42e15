# Reads the command's process id, and then the names of signals for it and its children. At the end it kills them.
#
# They are in this shell's process group, unless they must stay in a terminal's to read from it. Then $1 is the name
# of a variable that only they have in their environment.
trap '' HUP INT TERM
mark=$1
read -r command

send() {
  if [ -z "$mark" ]; then
    kill -s "$1" 0
  else
    kill -s "$1" $({ echo "$command"; grep -ls "$mark" /proc/[0-9]*/environ | cut -d / -f 3; } | sort -u)
  fi
}

while read -r signal; do
  send "$signal"
done
# The second finds children that were started while the first looked.
send KILL
send KILL
