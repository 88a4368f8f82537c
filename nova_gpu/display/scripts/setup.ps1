#ps1_sysnative
# Set a desktop up for RDP, which stays closed unless all of this succeeds.
# The settings go here.
# include system.ps1

# cloudbase-init restarts Windows, and then runs the user data again.
$RestartAndRepeat = 1003

function Get-LicenceStates {
    # Drivers before the DCH ones keep it off the path.
    $env:PATH += [IO.Path]::PathSeparator + (Join-Path $env:ProgramFiles 'NVIDIA Corporation/NVSMI')
    if (-not (Get-Command nvidia-smi -ErrorAction Ignore)) {
        throw 'the image has no NVIDIA driver; set windows_driver_url'
    }
    $report = nvidia-smi -q
    if ($LASTEXITCODE) {
        throw "the NVIDIA driver does not work; a vGPU needs the GRID driver that matches its host's"
    }
    $report -match '^\s*License Status' -replace '^[^:]*:\s*'
}

# A card that needs no licence says N/A, or nothing.
function Get-LackingLicences { @(Get-LicenceStates) -notmatch '^(Licensed|N/A)' }

function Install-Licence {
    $token = Join-Path $Tokens 'client_configuration_token_nova-gpu.tok'
    $null = New-Item $Tokens -ItemType Directory -Force
    Get-Checked 'the licence token' $Settings.licence_token_url $Settings.licence_token_sha256 $token
    if ($Settings.licence_feature -ne '1') {
        $key = 'HKLM:\SYSTEM\CurrentControlSet\Services\nvlddmkm\Global\GridLicensing'
        Set-Setting $key FeatureType ([int]$Settings.licence_feature)
    }
    Restart-Service NVDisplay.ContainerLocalSystem
    foreach ($try in 1..60) {
        $lacking = Get-LackingLicences
        if (-not $lacking) { return }
        Start-Sleep 3
    }
    throw "the GPU is still $lacking; check the token, the licence server and the guest's clock"
}

function Set-Account {
    $name = $Settings.desktop_user
    $password = New-Object Security.SecureString
    $Settings.password.ToCharArray() | ForEach-Object { $password.AppendChar($_) }
    if (Get-LocalUser -Name $name -ErrorAction Ignore) {
        Set-LocalUser -Name $name -Password $password -PasswordNeverExpires $true
        Enable-LocalUser -Name $name
    } else {
        $null = New-LocalUser -Name $name -Password $password -PasswordNeverExpires
    }
    # Users and Remote Desktop Users, whose names depend on the language.
    foreach ($group in 'S-1-5-32-545', 'S-1-5-32-555') {
        try {
            Add-LocalGroupMember -SID $group -Member $name
        } catch {
            if ($_.FullyQualifiedErrorId -notlike 'MemberExists*') { throw }
        }
    }
}

Close-Display
Set-Content (Join-Path $State 'desktop') ''
if ($Settings.windows_driver_url -or $Settings.licence_token_url) {
    if (Test-NvidiaGpu) {
        if (Install-Driver) { exit $RestartAndRepeat }
        $null = Get-LicenceStates
        if ($Settings.licence_token_url) { Install-Licence }
        $states = Get-LicenceStates
        Write-Note "licence: $(if ($states) { $states -join ', ' } else { 'none needed' })"
    } else {
        Write-Note 'there is no NVIDIA GPU, so no driver or licence is installed'
    }
}
if ($Settings.cuda) { Write-Note 'CUDA is installed only on Linux; put it in the image' }
Write-Note "display adapters: $((Get-CimInstance Win32_VideoController).Name -join ', ')"

Set-Account
# Without this, an RDP session on Windows Server draws in software.
Set-Setting 'HKLM:\SOFTWARE\Policies\Microsoft\Windows NT\Terminal Services' bEnumerateHWBeforeSW 1
# Windows Server has its sound turned off.
Set-Service Audiosrv -StartupType Automatic -Status Running -ErrorAction Continue
# A locked screen would ask for a password that the user has never seen.
$policies = 'HKLM:\SOFTWARE\Microsoft\Windows\CurrentVersion\Policies\System'
Set-Setting $policies DisableLockWorkstation 1
Set-Setting $policies InactivityTimeoutSecs 0
Set-Content (Join-Path $State 'configured') ''
