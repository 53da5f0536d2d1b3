fake_preflight() { echo 0; }
fake_create() { echo 0; }
fake_destroy() { echo 0; }
fake_list() { echo 0; }
fake_exec() { echo "tag $MATRIX_TAG"; }
