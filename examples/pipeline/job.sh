# Debian's programs in a shell script, each of which gets an enclave of its own.
# With `fixed` as a further argument, the shell prints the title itself.
if [ "$1" = fixed ]; then
    read -r title < title.txt
    printf '%s\n' "$title"
else
    cat title.txt
fi
cut -d, -f2 visits.csv | sort | uniq -c | sort -rn | head -5
gzip -n < visits.csv | sha256sum
