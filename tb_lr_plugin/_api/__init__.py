"""What `tb_lr_plugin` exports, apart from the callbacks."""
