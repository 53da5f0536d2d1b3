fake_preflight() { :; }; fake_create() { :; }; fake_destroy() { false; }
fake_exec() { HOME=$WORLD bash -c "$2"; }; fake_list() { echo 0; }
