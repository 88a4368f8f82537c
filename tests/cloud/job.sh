#!/bin/sh
# User data that runs the manual's example job at every boot. Its second boot first fills the disk.
set -eu
export STATE_DIRECTORY=/var/lib/job STEPS=1000000
# The guests have no metadata service.
export METADATA_URL=file:///config/openstack/latest/meta_data.json

if [ ! -d $STATE_DIRECTORY ]; then
    mkdir $STATE_DIRECTORY
    echo '{"step": 0, "sum": @FIRST_SUM@}' >$STATE_DIRECTORY/checkpoint.json
elif [ ! -e /root/ballast ]; then
    python3 - <<'END'
import mmap, os
block = mmap.mmap(-1, 8 << 20)
block.write(os.urandom(1 << 20) * 8)
ballast = os.open("/root/ballast", os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
for _ in range(@BALLAST_GB@ * 128):
    os.write(ballast, block)
os.fsync(ballast)
END
fi

echo "checkpoint: $(cat $STATE_DIRECTORY/checkpoint.json)"
python3 - <<'END' &
@PROGRAM@
END
# It has begun when it has started its second thread.
until grep -q '^Threads:.2' /proc/$!/status; do sleep 1; done
echo "job: running"
